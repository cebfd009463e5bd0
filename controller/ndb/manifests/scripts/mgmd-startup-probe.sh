#!/bin/bash
# Passes once this management server runs and has found every node that the other one is connected to.
# Until then the other one must stay up: it may be the only arbitrator that the data nodes have.
set -u
source management.bash

fail() {
  echo "$1"
  exit 1
}

id=$(</var/lib/ndb/run/nodeId.val)
ours=$(states localhost:1186)
[[ $'\n'$ours$'\n' == *$'\n'"$id connected"$'\n'* ]] || fail "this management server does not answer"

for other in $(management_servers); do
  [[ $other == "$HOSTNAME".* ]] && continue
  # A server that is absent or down cannot be waited for: it may be waiting for this one.
  getent hosts "${other%:*}" >/dev/null || continue
  while read -r node state; do
    if [[ $node == "$id" && $state == absent ]]; then
      fail "$other is not yet connected to this server"
    elif [[ ! $state =~ down|absent && $'\n'$ours =~ $'\n'$node\ (down|absent) ]]; then
      fail "node $node is connected to $other but not yet to this server"
    fi
  done < <(states "$other")
done
exit 0
