#!/bin/bash
# Stops this data node through a management server. To ndbmtd a signal is a crash, which aborts the
# transactions in flight and, if it takes the cluster down, loses the last commits.
#
# Returns once there is nothing more to wait for. The caller then ends a node that still runs.
set -u
source management.bash

id=$(</var/lib/ndb/run/nodeId.val)
# The data nodes take up to 2 seconds to choose an arbitrator after a management server has come or gone.
readonly arbitrator_seconds=3
# A management server that has just started takes a few seconds to find a node that is well.
readonly contact_seconds=30
# Leaves the time for a shutdown within the pod's grace period of 300 seconds.
readonly patience_seconds=240
readonly stop_seconds=45

say() {
  [[ $1 == "${said:-}" ]] || echo "Stopping node $id: $1"
  said=$1
}

# The addresses that this pod is connected to on the management port. When a cluster is deleted its Services
# go first, and the servers' names with them.
connected_addresses() {
  local remote state hex word
  while read -r _ _ remote state _; do
    [[ $remote == *:04A2 && $state == 01 ]] || continue
    # The kernel prints each word of four bytes backwards.
    hex=
    for ((word = 0; word < ${#remote} - 5; word += 8)); do
      hex+=${remote:word+6:2}${remote:word+4:2}${remote:word+2:2}${remote:word:2}
    done
    hex=${hex#00000000000000000000FFFF}
    if ((${#hex} == 8)); then
      printf '%d.%d.%d.%d:1186\n' "0x${hex:0:2}" "0x${hex:2:2}" "0x${hex:4:2}" "0x${hex:6:2}"
    else
      echo "[${hex:0:4}:${hex:4:4}:${hex:8:4}:${hex:12:4}:${hex:16:4}:${hex:20:4}:${hex:24:4}:${hex:28:4}]:1186"
    fi
  done < <(awk 1 /proc/net/tcp*)
}

# Sets `state` to this node's and `server` to one that says so, counts the servers that see it started, and
# notes a node that is starting.
look() {
  local answers from node seen
  answers=$(survey $(management_servers))
  [[ -n $answers ]] || answers=$(survey $(connected_addresses))
  state=unknown arbitrators=0 starting=
  while read -r from node seen; do
    [[ $seen != starting ]] || starting=$node
    [[ $node == "$id" ]] || continue
    [[ $seen != started ]] || arbitrators=$((arbitrators + 1))
    if [[ $state == unknown || $state == down ]]; then state=$seen server=$from; fi
  done < <(echo "$answers")
}

stop_node() {
  say "handing its work over"
  # NDB refuses the stop while another node starts. That node serves nothing yet, and can start again.
  [[ -z $starting ]] || ask "$server" "$starting stop -f"
  # With -f, the last node of a group shuts the whole cluster down, which puts every commit on disk.
  ask "$server" "$id stop -f" "$stop_seconds"
}

steady_since=0 last_contact=0 arbitrators=0
while ((SECONDS < patience_seconds + stop_seconds)); do
  before=$arbitrators
  look
  ((arbitrators == before)) || steady_since=$SECONDS
  [[ $state == down ]] || last_contact=$SECONDS
  case $state in
    starting | ungrouped)
      say "it holds no data that others rely on"
      exit 0
      ;;
    unknown | down)
      [[ -e /var/lib/ndb/run/started ]] || exit 0
      ((SECONDS - last_contact < contact_seconds)) || exit 0
      say "waiting for a management server that has contact with it"
      ;;
    started)
      if [[ -n $starting ]] && ((SECONDS < patience_seconds)); then
        say "waiting for node $starting to finish starting"
      elif ((SECONDS - steady_since > arbitrator_seconds)); then
        stop_node
      fi
      ;;
  esac
  pause 0.5
done
