#!/bin/bash
# Passes once a management server says that this data node has started.
# It fails while no management server is up, so it must never serve as a liveness probe.
set -u
source management.bash

id=$(</var/lib/ndb/run/nodeId.val)
if ! is_seen "started|ungrouped" "$id"; then
  echo "No management server says that node $id has started"
  exit 1
fi
: >/var/lib/ndb/run/started
