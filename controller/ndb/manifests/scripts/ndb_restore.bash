# Loading a native backup with ndb_restore.

read -ra slots <<<"$NDB_FREE_IDS"
slots_taken=0

# Sets `slot`. The slots are used in turn, because one stays blocked for some seconds after a program has left it.
take_slot() {
  slot=${slots[slots_taken++ % ${#slots[@]}]}
}

# Usage: run_ndb_restore BACKUP_ID NODE ARGUMENT... NODE is an id of the cluster that was backed up.
run_ndb_restore() {
  local errors=$work/errors-$2 password=$NDB_BACKUP_MEMORY/ndb-password decrypt=(--decrypt --backup-password-from-stdin)
  [[ -e $password ]] || password=/dev/null decrypt=()
  # The record describes the old cluster's servers.
  ndb_restore --no-defaults --ndb-connectstring="$NDB_MANAGEMENT_SERVERS" --ndb-nodeid="$slot" ${NDB_TLS_ARGUMENTS-} \
    --connect-retries=120 --connect-retry-delay=1 --progress-frequency=30 --exclude-tables="$record" \
    --backupid="$1" --nodeid="$2" --backup-path="$work/backup/ndb/$2" "${decrypt[@]}" "${@:3}" \
    <"$password" 2>"$errors" || {
    awk 1 "$errors" >&2
    fail "ndb_restore $3 failed: $(awk 'NF && !/Temporary/ && count++ < 2 { printf "%s ", $0 }' "$errors")"
  }
}

restore_ndb_tables() {
  local backup nodes lane lanes part pid pids=()
  read -r backup nodes <"$work/parts"
  read -ra nodes <<<"$nodes"
  echo "Creating the tables"
  take_slot
  run_ndb_restore "$backup" "${nodes[0]}" --restore-meta --disable-indexes
  echo "Loading the rows of ${#nodes[@]} nodes"
  lanes=$((${#nodes[@]} < ${#slots[@]} ? ${#nodes[@]} : ${#slots[@]}))
  for ((lane = 0; lane < lanes; lane++)); do
    take_slot
    for ((part = lane; part < ${#nodes[@]}; part += lanes)); do
      run_ndb_restore "$backup" "${nodes[part]}" --restore-data --include-stored-grants
    done &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
  echo "Building the indexes and foreign keys"
  take_slot
  run_ndb_restore "$backup" "${nodes[0]}" --rebuild-indexes --restore-epoch
}
