# For a script that runs a server of its own. It sets `server_pid`, `socket` and `settings`, and defines `here`.

# With the NDB engine a server first waits for the cluster, by default for up to four minutes.
readonly start_seconds=600

# Without a termination message Kubernetes would put the end of the log into the pod's status.
fail() {
  echo "$1" >&2
  { echo "$1" >/dev/termination-log; } 2>/dev/null || true
  exit 1
}

# Usage: pause SECONDS. Reads a pipe that nobody writes to.
pause() {
  read -rt "$1" <> <(:) || true
}

setting() {
  awk -v name="$1" '$1 == name && /^[^ ]/ { sub(/^[^ ]+ +/, ""); value = $0 } END { print value }' <<<"$settings"
}

# An option file reads this form as one string, and so does SQL while sql_mode is empty.
quoted() {
  local text=$1 backslash='\'
  text=${text//"$backslash"/"$backslash$backslash"}
  text=${text//\'/"$backslash'"}
  text=${text//$'\n'/"${backslash}n"}
  text=${text//$'\r'/"${backslash}r"}
  printf "'%s'" "$text"
}

# Usage: client_options USER PASSWORD
client_options() {
  printf '[client]\nuser=%s\npassword=%s\nsocket=%s\n' "$1" "$(quoted "$2")" "$(quoted "$socket")"
}

# Leaves no termination message, so that the status shows the server's own error.
require_running_server() {
  kill -0 "$server_pid" 2>/dev/null || { echo "The server stopped while starting; its log is above." >&2 && exit 1; }
}

stop_server() {
  [[ -n $server_pid ]] || return 0
  local pid=$server_pid
  server_pid=
  kill "$pid" 2>/dev/null || true
  wait "$pid"
}

# Until then the server may lack tables and accounts that NDB has, and would take the cluster for a new one.
wait_for_engine() {
  local deadline=$((SECONDS + start_seconds))
  until [[ $(here --execute="
    SELECT COUNT(*) > 0 FROM information_schema.PROCESSLIST WHERE USER = 'system user'
    AND STATE IN ('Waiting for event from ndbcluster', 'Processing events', 'Committing events to binlog')") == 1 ]]; do
    require_running_server
    ((SECONDS < deadline)) || fail "The server could not join the data nodes within $start_seconds s."
    pause 0.2
  done
}
