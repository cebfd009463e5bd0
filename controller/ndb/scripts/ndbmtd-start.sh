#!/bin/bash
# Usage: ndbmtd-start.sh NDBMTD [ARGUMENT...]
#
# Starts a data node as the operator orders through this pod's annotations:
#   (none)         on the files that it has, with the pod's key
#   keep           on the files that it has, with the key that they were written with
#   initial 4,5    wiped, once only, and only while one of these partners has started and so holds the data
#   anything else  not yet
set -euo pipefail

readonly orders=/var/lib/ndb/start
readonly keys=/var/lib/ndb/keys
# In the pod's own volume, which outlives a restart of this container but not the pod.
readonly wipe_used=/var/lib/ndb/run/initial-used
readonly key_of_files=/var/lib/ndb/data/filesystem-key
readonly node=("$@")

# As process 1 this shell would otherwise ignore the signal.
trap 'exit 143' TERM

content() {
  if [[ -e $1 ]]; then printf '%s' "$(<"$1")"; fi
}

key_is_usable() {
  [[ -z $1 || -f $keys/$1 ]]
}

a_partner_has_started() {
  local partner status
  for partner in ${1//,/ }; do
    status=$(ndb_mgm -c "$NDB_CONNECTSTRING" -e "$partner status" --connect-retries=1 2>&1) || continue
    [[ $status == *"Node $partner: started"* ]] && return 0
  done
  return 1
}

# Usage: start KEY [ARGUMENT...]. The password goes through a pipe, which no process list or log shows.
start() {
  local key=$1 password
  shift
  [[ -n $key ]] || exec "${node[@]}" "$@"
  password=$(<"$keys/$key")
  exec "${node[@]}" "$@" --filesystem-password-from-stdin < <(printf '%s\n' "$password")
}

# Either becomes the data node or sets `reason`.
try_to_start() {
  local order key
  order=$(content "$orders/order")
  key=$(content "$orders/key")
  # While the kubelet replaces the two files, one may be old or unreadable.
  [[ $order == "$(content "$orders/order")" && $key == "$(content "$orders/key")" ]] || return 0
  if [[ $order == initial\ * && -e $wipe_used ]]; then order=keep; fi
  if [[ $order == keep && -e $key_of_files ]] && key_is_usable "$(<"$key_of_files")"; then
    key=$(<"$key_of_files")
  fi

  if [[ -n $order && $order != keep && ! $order =~ ^initial\ [0-9]+(,[0-9]+)*$ ]]; then
    reason="the operator to say whether this node keeps its files"
  elif ! key_is_usable "$key"; then
    reason="the file system key $key to be mounted"
  elif [[ $order != initial\ * ]]; then
    start "$key"
  elif ! a_partner_has_started "${order#initial }"; then
    reason="one of the nodes ${order#initial } to have started, so that wiping this one loses nothing"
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
  # Sleeps, on a pipe that nobody writes to.
  read -rt 1 <> <(:) || true
done
