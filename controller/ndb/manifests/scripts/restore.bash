# Restores the backup that `fetch` has left in the scratch volume, into a cluster that has no SQL server yet.
#
# A private server, which only this pod can reach, does what needs SQL. It leaves the accounts, views and routines
# in the record, where the cluster's own servers find them. backup/restore/contract.py names the files.
set -euo pipefail
shopt -s nullglob inherit_errexit
source servers.bash
source own_server.bash
source definitions.bash
source applying.bash
source record.bash
source unfinished_restore.bash
source ndb_restore.bash

readonly work=$NDB_BACKUP_SCRATCH
readonly socket=$work/mysql.sock chosen=$work/chosen.json
# The record leaves this name out, and NDB does not store it, so no restored account can lock the script out.
readonly user=ndb-operator-local
readonly finished="restored for $NDB_CLUSTER_UID"

here() {
  client <(client_options "$user" "") "$@"
}

# Takes from myCnf only what decides the meaning of a statement. The rest may name files or memory that this pod lacks.
initialize_server() {
  local name
  settings=$(mysqld ${NDB_BACKUP_OPTIONS:+--defaults-file="$NDB_BACKUP_OPTIONS/my.cnf"} --ndbcluster --datadir="$work" \
    ${NDB_DEFAULT_ENGINE:+--default-storage-engine="$NDB_DEFAULT_ENGINE"} --verbose --help 2>/dev/null) ||
    fail "mysqld does not accept its options; check myCnf."
  server=(
    mysqld --no-defaults --datadir="$work/server" --socket="$socket" --pid-file="$work/mysql.pid" --tmpdir="$work"
    --lower-case-table-names="$(setting lower-case-table-names)" --character-set-server="$(setting character-set-server)"
    --secure-file-priv=NULL --skip-log-bin --performance-schema=OFF --loose-mysqlx=OFF --max-allowed-packet=1G
    --innodb-buffer-pool-size=32M --innodb-flush-method=nosync
  )
  echo "CREATE USER '$user'@localhost; GRANT ALL ON *.* TO '$user'@localhost WITH GRANT OPTION;" >"$work/user.sql"
  "${server[@]}" --initialize-insecure --init-file="$work/user.sql"
  for name in default-storage-engine ndb-read-backup ndb-fully-replicated ndb-default-column-format; do
    server+=("--loose-$name=$(setting "$name")")
  done
  [[ $backed_up != *SETTING$'\t'partial_revokes* ]] || server+=(--partial-revokes=ON)
}

start_server() {
  local deadline=$((SECONDS + start_seconds))
  take_slot
  "${server[@]}" --skip-networking --event-scheduler=OFF --ndbcluster --ndb-nodeid="$slot" \
    --ndb-connectstring="$NDB_MANAGEMENT_SERVERS" ${NDB_TLS_ARGUMENTS-} </dev/null &
  server_pid=$!
  until here --execute='DO 1' 2>/dev/null; do
    require_running_server
    ((SECONDS < deadline)) || fail "The server let nobody in within $start_seconds s."
    pause 0.2
  done
  wait_for_engine
}

replay_log() {
  echo "Replaying the archived log"
  : >"$work/replay-may-begin"
  until [[ -e $work/replay-ended ]]; do pause 0.2; done
  # The other container reports why.
  [[ -e $work/replay-done ]] || exit 0
}

# The backup's accounts have the old cluster's passwords. The servers create the operator's anew. A root account
# that the spec does not ask for is locked and not dropped, since it may be the definer of a view.
adopt_accounts() {
  local account password
  account=$(identifier user @ host)
  password=$(quoted "$MYSQL_ROOT_PASSWORD")
  here --raw --execute="$plain_session
    SELECT CONCAT('DROP USER ', $account, ';') FROM mysql.user WHERE user = 'ndb-operator-user';
    SELECT CONCAT('ALTER USER ', $account, ' ACCOUNT LOCK;') FROM mysql.user
      WHERE user = 'root' AND host NOT IN ('localhost', $(quoted "$NDB_ROOT_HOST"))" >"$work/accounts.sql"
  printf '%s\n' "$plain_session" "$(<"$work/accounts.sql")" \
    "ALTER USER IF EXISTS root@localhost IDENTIFIED BY $password;" \
    "ALTER USER IF EXISTS root@$(quoted "$NDB_ROOT_HOST") IDENTIFIED BY $password ACCOUNT UNLOCK;" |
    here --binary-mode 2>&1 | errors_without_values || fail "Root's password could not be set; this pod's log says why."
}

restore() {
  local present missing own count
  add_missing "$(lines "$backed_up" | awk -F '\t' '$1 ~ /^(SETTING|PLUGIN|COMPONENT|DATABASE)$/')"
  # A server reads the tables and accounts that ndb_restore brings only when it starts.
  stop_server
  restore_ndb_tables
  start_server
  echo "Creating accounts, views and routines"
  add_missing "$backed_up"
  resume_events "$backed_up" ""
  present=$(objects here)
  missing=$(without "$backed_up" "$present")
  [[ ! -e $work/replay-wanted ]] || replay_log
  adopt_accounts
  own=$(definitions here)
  # What this server could not create may need a plugin that only the real ones load, so they try again.
  missing=$(without "$missing" "$own")
  count=$(steps create "$missing" | awk -F '\t' '!seen[$1, $2]++ { count++ } END { print count + 0 }')
  result="{\"ending\":\"Restored\",\"backup\":$(<"$chosen"),\"notCreated\":$count}"
  create_record
  # The first server runs the events. A row for a script keeps the init scripts from running, even without tables.
  store "server $NDB_FIRST_SERVER" "$(lines "$own" && lines "$missing")" "script of a restored backup" "" \
    "$finished" "$result"
}

server_pid= result='{"ending":"StartedEmpty"}'
trap ': >"$work/script-ended"; [[ -z $server_pid ]] || kill -KILL "$server_pid" 2>/dev/null' EXIT
# As process 1 this shell would otherwise ignore the signal.
trap 'fail "The pod was told to stop."' TERM
# For a failure that has no message of its own.
echo "A step of the restore failed; this pod's log says why." >"$NDB_BACKUP_REPORT"

backed_up=$(awk '!seen[$0]++' "$work"/backup/definitions/*.tsv </dev/null)
initialize_server
start_server
state=$(restore_state)
if [[ $state == 'in use' ]]; then
  echo "The cluster holds data, so nothing is written"
  # An earlier attempt may have finished, and lost its pod before the operator had read the report.
  result=$(recorded value "name = '$finished'")
  [[ -n $result ]] || result='{"ending":"DataKept"}'
elif [[ $state == unfinished || -e $chosen ]]; then
  began=$SECONDS
  if [[ $state == unfinished ]]; then drop_unfinished_restore; else begin_restore; fi
  [[ ! -e $chosen ]] || restore
  end_restore "$began"
fi
stop_server
echo "{\"result\":$result}" >"$NDB_BACKUP_REPORT"
