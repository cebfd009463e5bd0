#!/bin/bash
# Usage: mysqld-init-script.sh MYSQLD [ARGUMENT...]
#
# Prepares a new data directory: time zones, the health check's function, the operator's accounts, and then the
# cluster's own accounts, views and routines. Brings those up to date in a data directory that has been away.
# The names of files and accounts are those of Oracle's operator, so either can use the other's volumes.
set -euo pipefail
shopt -s nullglob inherit_errexit
source servers.bash
source own_server.bash
source definitions.bash
source applying.bash
source record.bash
source joining.bash

readonly server=("$@")
readonly init_scripts=(/docker-entrypoint-initdb.d/*.sql)
readonly last_failure=/var/lib/ndb/run/failed-init-script

as_root() {
  client <(client_options root "$root_password") "$@"
}

# A data directory that has been away may have an earlier root password.
here() {
  if [[ -e $complete ]]; then as_operator "$@"; else as_root "$@"; fi
}

# Removes only what an unfinished run of this script left behind.
empty_data_directory() {
  if [[ -e $datadir/mysql.ibd && ! -e $begun ]]; then
    fail "$datadir holds a database but no file named ${complete##*/}. To use the database, create that file; \
to start afresh, delete the volume."
  fi
  local entry
  rm -f -- "$scripts_begun"
  for entry in "$datadir"/*; do
    [[ $entry == */lost+found ]] || rm -rf -- "$entry"
  done
  : >"$begun"
}

# Root's Secret may have changed since an init script failed.
reset_root_password() {
  echo "SET SESSION sql_mode = ''; ALTER USER 'root'@'localhost' IDENTIFIED BY $(quoted "$MYSQL_ROOT_PASSWORD")" |
    client <(client_options ndb-operator-local "$NDB_OPERATOR_PASSWORD")
}

# Usage: start_server MYSQLD [ARGUMENT...]
start_server() {
  "$@" --skip-networking --event-scheduler=OFF --loose-skip-replica-start </dev/null &
  server_pid=$!
  local deadline=$((SECONDS + start_seconds))
  # The cluster may hand the server a root account that another server has already given its password.
  while true; do
    for root_password in "" "$MYSQL_ROOT_PASSWORD"; do
      if here --execute='DO 1' 2>/dev/null; then return; fi
    done
    [[ ! -e $scripts_begun ]] || reset_root_password 2>/dev/null || true
    require_running_server
    ((SECONDS < deadline)) || fail "The server let nobody in within $start_seconds s."
    pause 0.2
  done
}

create_health_function() {
  as_root --execute="
    CREATE DEFINER = 'root'@'localhost' FUNCTION mysql.IsNdbclusterSetupComplete() RETURNS BOOLEAN READS SQL DATA
    RETURN (SELECT COUNT(*) = 1 FROM information_schema.PROCESSLIST
            WHERE USER = 'system user' AND STATE = 'Waiting for event from ndbcluster')"
}

# Accounts with all rights are stored in the cluster, so another server may have made them already.
# The operator's local account must outlast an empty start, so it gets the static rights and not NDB_STORED_USER.
create_accounts() {
  local operator local_operator static_rights data_nodes password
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

init_script_texts() {
  awk 'FNR == 1 { print FILENAME } { print }' "${init_scripts[@]}" </dev/null
}

# Kubernetes restarts this container again and again, and each attempt would repeat the script's first statements.
remember_failure() {
  (umask 077 && echo "$1" >"$last_failure" && init_script_texts >"$last_failure.sql")
  fail "$1"
}

repeat_failure_until_corrected() {
  [[ ! -e $last_failure.sql || $(<"$last_failure.sql") != "$(init_script_texts)" ]] || fail "$(<"$last_failure")"
}

initialize() {
  local state
  [[ -n ${MYSQL_ROOT_PASSWORD-} ]] || fail "The root password is empty."
  repeat_failure_until_corrected
  # The init scripts that have finished may have filled tables on this disk, so it is kept.
  if [[ -e $scripts_begun ]]; then
    start_server "${server[@]}"
    wait_for_engine
    state=$(cluster_state)
    # If the data nodes have lost the record, all scripts run again, on an empty disk.
    [[ $state == new ]] || join_cluster
    stop_server
    [[ $state == new ]] || return 0
  fi
  echo "Initializing $datadir"
  empty_data_directory
  # The NDB engine is not loaded for this.
  "${server[@]}" --initialize-insecure --default-storage-engine=InnoDB
  start_server "${server[@]}"
  # Its warnings are about the files in that directory that are no time zones.
  mysql_tzinfo_to_sql /usr/share/zoneinfo 2>/dev/null | as_root mysql || fail "The time zones were not loaded."
  create_health_function
  wait_for_engine
  create_accounts
  join_cluster
  stop_server
}

server_pid= root_password=
trap 'stop_server || true' EXIT
# As process 1 this shell would otherwise ignore the signal.
trap 'exit 143' TERM

errors=$("${server[@]}" --validate-config 2>&1 | errors_without_values) ||
  fail "mysqld does not accept its options; check myCnf. $errors"
settings=$("${server[@]}" --verbose --help 2>/dev/null)
datadir=$(setting datadir)
datadir=${datadir%/}
socket=$(setting socket)
[[ $datadir == /?* && -d $datadir ]] || fail "mysqld names '$datadir' as its data directory, which is none."
readonly begun=$datadir/.mysql-init-begun complete=$datadir/mysql-init-complete
readonly scripts_begun=$datadir/.init-scripts-begun seen_at_stop=$datadir/.definitions-of-

(umask 077 && client_options ndb-operator-user "$NDB_OPERATOR_PASSWORD" >"$operator_options")
notes=("$seen_at_stop"*)
if [[ ! -e $complete ]]; then
  initialize
elif ((${#notes[@]})); then
  # A job of its own, which ends at its first error while this script goes on: the server works as it is.
  (
    trap 'stop_server || true' EXIT
    catch_up
  ) &
  wait $! || echo "Could not take over what has changed on the other servers"
fi
rm -f -- "$seen_at_stop"*
# At every start, since myCnf may have moved the socket.
client_options healthchecker healthcheckpass >"$datadir/healthcheck.cnf"
: >>"$complete"
rm -f -- "$begun" "$scripts_begun"
