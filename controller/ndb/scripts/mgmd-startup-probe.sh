#!/bin/bash
# Passes once this management server runs and has found every node that the other one is connected to.
# Until then the other one must stay up: it may be the only arbitrator that the data nodes have.
set -u

fail() {
  echo "$1"
  exit 1
}

# Prints "<id> up" or "<id> down" for each data and management node. The two servers may show different
# addresses for the same node, so the lines themselves are not compared.
nodes_seen_by() {
  ndb_mgm -c "$1" -e show --connect-retries=1 2>&1 | awk '
    /^\[/ { wanted = /\((NDB|MGM)\)/ }
    wanted && /^id=/ { print substr($1, 4), (/not connected/ ? "down" : "up") }'
}

id=$(</var/lib/ndb/run/nodeId.val)
status=$(ndb_mgm -c localhost:1186 -e "$id status" --connect-retries=1 2>&1)
[[ $status == *"Node $id: connected"* ]] || fail "$status"

for other in ${NDB_CONNECTSTRING//,/ }; do
  [[ $other == nodeid=* || $other == "$HOSTNAME".* ]] && continue
  # A server that is absent or down cannot be waited for: it may be waiting for this one.
  getent hosts "${other%:*}" >/dev/null || continue
  theirs=$(nodes_seen_by "$other")
  [[ -n $theirs ]] || continue

  ours=$(nodes_seen_by localhost:1186)
  [[ -n $ours ]] || fail "this management server does not list its nodes"
  [[ $'\n'$theirs$'\n' == *$'\n'"$id up"$'\n'* ]] || fail "$other is not yet connected to this server"
  while read -r node state; do
    if [[ $state == down && $'\n'$theirs$'\n' == *$'\n'"$node up"$'\n'* ]]; then
      fail "node $node is connected to $other but not yet to this server"
    fi
  done < <(echo "$ours")
done
exit 0
