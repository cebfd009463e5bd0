#!/bin/bash
# Usage: ndbmtd-start.sh NDBMTD [ARGUMENT...]
#
# Starts a data node as the operator orders through this pod's annotations:
#   (none)         on the files that it has, with the pod's key
#   keep           on the files that it has, with the key that they were written with
#   initial 4,5    wiped, once only, and only while one of these partners has started and so holds the data
#   anything else  not yet
#
# It then stays beside the node, to turn the kubelet's SIGTERM into an orderly stop.
set -euo pipefail
source management.bash

readonly orders=/var/lib/ndb/start
readonly keys=/var/lib/ndb/keys
# In the pod's own volume, which outlives a restart of this container but not the pod.
readonly wipe_used=/var/lib/ndb/run/initial-used
readonly key_of_files=/var/lib/ndb/data/filesystem-key
readonly ndbmtd=("$@")

# As process 1 this shell would otherwise ignore the signal.
trap 'exit 143' TERM

content() {
  if [[ -e $1 ]]; then printf '%s' "$(<"$1")"; fi
}

key_is_usable() {
  [[ -z $1 || -f $keys/$1 ]]
}

# A preStop hook would not do: it is killed as the node exits, and each stop would be reported as failed.
stop() {
  /bin/bash /var/lib/ndb/scripts/ndbmtd-stop.sh || true
  # SIGTERM would be no gentler, and a node that hangs ignores it.
  kill -KILL "$1"
}

# Usage: errors_after EARLIER. NDB's reports of this node's deaths, without those that EARLIER holds.
# In the container's log the cause is above a stack trace, which is longer than what the kubelet keeps.
errors_after() {
  EARLIER=$1 awk '
    /^Time: / { is_new = !index(ENVIRON["EARLIER"], $0) }
    is_new && /^(Time|Message|Error|Error data): /' /var/lib/ndb/data/ndb_*_error.log 2>/dev/null || true
}

# Usage: run COMMAND... Exits as the node does.
run() {
  local pid earlier status=0
  earlier=$(errors_after "")
  rm -f /var/lib/ndb/run/started
  "$@" <&0 &
  pid=$!
  trap 'trap "" TERM; stop "$pid" &' TERM
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || status=$?
  errors_after "$earlier" >/dev/termination-log || true
  exit "$status"
}

# Usage: start KEY [ARGUMENT...]. The password goes through a pipe, which no process list or log shows.
start() {
  local key=$1 password
  shift
  [[ -n $key ]] || run "${ndbmtd[@]}" "$@"
  password=$(<"$keys/$key")
  run "${ndbmtd[@]}" "$@" --filesystem-password-from-stdin < <(printf '%s\n' "$password")
}

# Either runs the data node or sets `reason`.
try_to_start() {
  local order key partners
  order=$(content "$orders/order")
  key=$(content "$orders/key")
  # While the kubelet replaces the two files, one may be old or unreadable.
  [[ $order == "$(content "$orders/order")" && $key == "$(content "$orders/key")" ]] || return 0
  if [[ $order == initial\ * && -e $wipe_used ]]; then order=keep; fi
  if [[ $order == keep && -e $key_of_files ]] && key_is_usable "$(<"$key_of_files")"; then
    key=$(<"$key_of_files")
  fi

  partners=${order#initial }
  if [[ -n $order && $order != keep && ! $order =~ ^initial\ [0-9]+(,[0-9]+)*$ ]]; then
    reason="the operator to say whether this node keeps its files"
  elif ! key_is_usable "$key"; then
    reason="the file system key $key to be mounted"
  elif [[ $order != initial\ * ]]; then
    start "$key"
  elif ! is_seen started ${partners//,/ }; then
    reason="one of the nodes $partners to have started, so that wiping this one loses nothing"
  else
    : >"$wipe_used"
    printf '%s' "$key" >"$key_of_files"
    echo "Starting with --initial: this node's files are rebuilt from its node group"
    start "$key" --initial
  fi
}

reason= reported=
while true; do
  try_to_start
  [[ $reason == "$reported" ]] || echo "Waiting for $reason"
  reported=$reason
  pause 1
done
