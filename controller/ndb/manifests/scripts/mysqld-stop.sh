#!/bin/bash
# Usage: mysqld-stop.sh [fence]
#
# Runs before this SQL server is stopped. Its pod leaves the ready Service when it is deleted, but proxies and
# load balancers send it new connections until they have heard of that.
#
# Meanwhile it keeps its accounts, views and routines in NDB, for a server that finds no other to copy from. It also
# notes those of its peers, so that on its return it can tell what has changed.
set -o pipefail
source servers.bash
source definitions.bash
source record.bash

readonly seen_at_stop=/var/lib/ndb/data/.definitions-of-
# The data nodes may be stopping too, and then a statement can hang.
readonly most_seconds=15

here() {
  as_operator "$@"
}

record_definitions() {
  local own pod address uuid theirs rows=()
  umask 077
  # Its own come first, since a peer may be slow to answer.
  own=$(definitions here) && create_record && store_servers "" "$HOSTNAME" "$own" && rows=("$HOSTNAME" "$own")
  while read -r pod address; do
    uuid=$(on_peer "$address" --execute='SELECT @@server_uuid') && theirs=$(definitions on_peer "$address") || continue
    lines "$theirs" >"$seen_at_stop$uuid"
    rows+=("$pod" "$theirs")
  done < <(peers)
  ((${#rows[@]} <= 2)) || store_servers "" "${rows[@]}"
}

# Marks the same place in every server's binary log, so that the archive can go on from a server that has just started.
if [[ ${1-} == fence ]]; then
  as_operator --comments --execute="SET SESSION sql_log_bin = 1;
    CREATE DATABASE IF NOT EXISTS kubestage_log /* fence $ordinal-$RANDOM-$RANDOM-$RANDOM */" &>/dev/null &
fi

# Nothing is written to this pipe. It closes when the job has ended.
exec {job}< <(
  exec 3>&1 &>/dev/null
  [[ ! -e $operator_options ]] || record_definitions
)
read -rt 5 <> <(:)
read -rt $((most_seconds - 5)) -u "$job"
exit 0
