# Questions to the management servers. Each server is asked by itself and for a limited time, because
# ndb_mgm waits a minute for a server whose host is dead before it tries the next one of a list.

management_servers() {
  local server
  for server in ${NDB_CONNECTSTRING//,/ }; do
    [[ $server == nodeid=* ]] || echo "$server"
  done
}

# Usage: ask SERVER COMMAND [SECONDS]
ask() {
  local answer= pipe client
  exec {pipe}< <(exec ndb_mgm -c "$1" -e "$2" --connect-retries=1 ${NDB_TLS_ARGUMENTS-} 2>&1)
  client=$!
  read -r -d '' -t "${3:-4}" -u "$pipe" answer || true
  { kill -KILL "$client" && wait "$client"; } 2>/dev/null || true
  exec {pipe}<&-
  echo "$answer"
}

# Usage: states SERVER. Prints "<id> <state>" for each data and management node, or nothing without an answer.
# A data node is down, starting, started, ungrouped or stopping. A management node is absent or connected.
states() {
  ask "$1" show | awk '
    /^\[/ { section = /\(NDB\)/ ? "data" : /\(MGM\)/ ? "management" : "" }
    !/^id=/ || !section { next }
    section == "management" { state = /\(not connected/ ? "absent" : "connected" }
    section == "data" {
      state = "started"
      if (/, no nodegroup/) state = "ungrouped"
      if (/, (starting|not started|restarting)/) state = "starting"
      if (/, shutting down/) state = "stopping"
      if (/\(not connected|, unknown state/) state = "down"
    }
    { print substr($1, 4), state }'
}

# Usage: survey SERVER... Asks them all at once, and prints "<server> <id> <state>" as the answers arrive.
survey() {
  local server
  for server; do
    states "$server" | awk -v server="$server" '{ print server, $0 }' &
  done 2>/dev/null
  wait
}

# Usage: is_seen STATES ID... Whether any server sees one of the nodes in one of the states, such as "a|b".
# Returns at the first such answer, so that a dead server costs no time.
is_seen() {
  local wanted=$1 node state
  shift
  while read -r _ node state; do
    [[ " $* " == *" $node "* && $state =~ ^($wanted)$ ]] && return 0
  done < <(exec 2>/dev/null; survey $(management_servers))
  return 1
}

# Usage: pause SECONDS. Reads a pipe that nobody writes to, since the image need not have `sleep`.
pause() {
  read -rt "$1" <> <(:) || true
}
