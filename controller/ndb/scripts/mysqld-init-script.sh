#!/bin/bash
# Usage: mysqld-init-script.sh MYSQLD [ARGUMENT...]
#
# Prepares a new data directory: time zones, the health check's function, accounts and the user's scripts.
# The names of files and accounts are those of Oracle's operator, so either can use the other's volumes.
set -euo pipefail
shopt -s nullglob

readonly server=("$@")
readonly user_scripts=/docker-entrypoint-initdb.d
# With the NDB engine a server first waits for the cluster, by default for up to four minutes.
readonly start_seconds=600

fail() {
  echo "$1" >&2
  exit 1
}

# Sleeps, on a pipe that nobody writes to.
pause() {
  read -rt 0.2 <> <(:) || true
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

# The password goes through a pipe, which no process list shows.
as_root() {
  mysql --defaults-file=<(client_options root "$root_password") --batch --skip-column-names \
    --default-character-set=utf8mb4 --init-command='SET SESSION sql_log_bin = 0' "$@"
}

# Removes only what an unfinished run of this script left behind.
empty_data_directory() {
  if [[ -e $datadir/mysql.ibd && ! -e $begun ]]; then
    fail "$datadir holds a database but no file named ${complete##*/}. To use the database, create that file; \
to start afresh, delete the volume."
  fi
  local entry
  for entry in "$datadir"/*; do
    [[ $entry == */lost+found ]] || rm -rf -- "$entry"
  done
  : >"$begun"
}

start_server() {
  "${server[@]}" --skip-networking &
  server_pid=$!
  local deadline=$((SECONDS + start_seconds))
  # The cluster may hand the server a root account that another server has already given its password.
  while true; do
    for root_password in "" "$MYSQL_ROOT_PASSWORD"; do
      if as_root --execute='DO 1' 2>/dev/null; then return; fi
    done
    kill -0 "$server_pid" 2>/dev/null || fail "The server stopped while starting; its log is above."
    ((SECONDS < deadline)) || fail "The server did not let root in within $start_seconds s."
    pause
  done
}

stop_server() {
  [[ -n $server_pid ]] || return 0
  local pid=$server_pid
  server_pid=
  kill "$pid" 2>/dev/null || true
  wait "$pid"
}

create_health_function() {
  as_root --execute="
    CREATE DEFINER = 'root'@'localhost' FUNCTION mysql.IsNdbclusterSetupComplete() RETURNS BOOLEAN READS SQL DATA
    RETURN (SELECT COUNT(*) = 1 FROM information_schema.PROCESSLIST
            WHERE USER = 'system user' AND STATE = 'Waiting for event from ndbcluster')"
}

wait_for_engine() {
  local seconds deadline
  seconds=$(setting ndb-wait-setup)
  [[ $seconds =~ ^[0-9]+$ ]] || seconds=120
  deadline=$((SECONDS + seconds))
  until [[ $(as_root --execute='SELECT mysql.IsNdbclusterSetupComplete()') == 1 ]]; do
    if ((SECONDS >= deadline)); then
      echo "The NDB engine is not set up after $seconds s; going on without it"
      return
    fi
    pause
  done
}

# Accounts with all rights are stored in the cluster, so another server may have made them already.
# The operator's local account must outlast an empty start, so it gets the static rights and not NDB_STORED_USER.
create_accounts() {
  local cluster=${HOSTNAME%-mysqld-*} operator local_operator static_rights data_nodes password
  operator="'ndb-operator-user'@$(quoted "$NDB_OPERATOR_HOST")"
  local_operator="'ndb-operator-local'@$(quoted "$NDB_OPERATOR_HOST")"
  static_rights=$(as_root --execute="
    SELECT GROUP_CONCAT(PRIVILEGE_TYPE) FROM information_schema.USER_PRIVILEGES
    WHERE GRANTEE = '''root''@''localhost''' AND LOCATE('_', PRIVILEGE_TYPE) = 0")
  data_nodes="'ndb-operator-user'@$(quoted "$cluster-ndbmtd-%.$cluster-ndbmtd.$NDB_POD_NAMESPACE.svc.%")"
  password=$(quoted "$NDB_OPERATOR_PASSWORD")
  printf '%s;\n' \
    "SET SESSION sql_mode = ''" \
    "CREATE USER IF NOT EXISTS $operator IDENTIFIED BY $password" \
    "GRANT ALL ON *.* TO $operator WITH GRANT OPTION" \
    "CREATE USER IF NOT EXISTS $local_operator IDENTIFIED BY $password" \
    "GRANT $static_rights, SYSTEM_USER ON *.* TO $local_operator WITH GRANT OPTION" \
    "CREATE USER IF NOT EXISTS $data_nodes IDENTIFIED BY $password" \
    "GRANT SELECT ON ndbinfo.* TO $data_nodes" \
    "CREATE USER IF NOT EXISTS 'healthchecker'@'localhost' IDENTIFIED BY 'healthcheckpass'" \
    "GRANT EXECUTE ON FUNCTION mysql.IsNdbclusterSetupComplete TO 'healthchecker'@'localhost'" \
    "ALTER USER 'root'@'localhost' IDENTIFIED BY $(quoted "$MYSQL_ROOT_PASSWORD")" | as_root
  root_password=$MYSQL_ROOT_PASSWORD
}

run_user_scripts() {
  local script
  for script in "$user_scripts"/*.sql; do
    echo "Running ${script##*/}"
    as_root <"$script" || fail "The init script ${script##*/} failed."
  done
}

initialize() {
  [[ -n ${MYSQL_ROOT_PASSWORD-} ]] || fail "The root password is empty."
  echo "Initializing $datadir"
  empty_data_directory
  "${server[@]}" --initialize-insecure
  start_server
  # Its warnings are about the files in that directory that are no time zones.
  mysql_tzinfo_to_sql /usr/share/zoneinfo 2>/dev/null | as_root mysql || fail "The time zones were not loaded."
  create_health_function
  wait_for_engine
  create_accounts
  run_user_scripts
  stop_server
}

server_pid= root_password=
trap 'stop_server || true' EXIT
# As process 1 this shell would otherwise ignore the signal.
trap 'exit 143' TERM

"${server[@]}" --validate-config || fail "mysqld does not accept its options; check myCnf."
settings=$("${server[@]}" --verbose --help 2>/dev/null)
datadir=$(setting datadir)
datadir=${datadir%/}
socket=$(setting socket)
[[ $datadir == /?* && -d $datadir ]] || fail "mysqld names '$datadir' as its data directory, which is none."
readonly begun=$datadir/.mysql-init-begun complete=$datadir/mysql-init-complete

[[ -e $complete ]] || initialize
# At every start, since myCnf may have moved the socket.
client_options healthchecker healthcheckpass >"$datadir/healthcheck.cnf"
: >>"$complete"
rm -f -- "$begun"
