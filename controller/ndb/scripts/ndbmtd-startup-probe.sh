#!/bin/bash
# Passes once a management server says that this data node has started.
# It fails while no management server is up, so it must never serve as a liveness probe.
set -u

id=$(</var/lib/ndb/run/nodeId.val)
status=$(ndb_mgm -c "$NDB_CONNECTSTRING" -e "$id status" --connect-retries=1 2>&1)
if [[ $status != *"Node $id: started"* ]]; then
  echo "$status"
  exit 1
fi
