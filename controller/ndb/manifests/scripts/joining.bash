# How a server comes by the cluster's accounts, views and routines: from the init scripts if the cluster is new,
# and otherwise from the other servers.

# Prints "new", "unfinished" or "in use".
cluster_state() {
  local tables scripts unfinished
  # Read in this order, because "unfinished" is written before the others and removed after them.
  tables=$(here --execute="
    SELECT COUNT(*) FROM information_schema.TABLES WHERE ENGINE = 'ndbcluster' AND TABLE_SCHEMA != 'mysql'")
  scripts=$(recorded name "name LIKE 'script %'")
  unfinished=$(recorded name "name = 'unfinished'")
  if [[ -n $unfinished ]]; then
    echo unfinished
  elif [[ $tables != 0 || -n $scripts ]]; then
    echo 'in use'
  else
    echo new
  fi
}

# The operator makes its marker account as soon as a server is ready, and from then on clients may have written.
has_served_since_the_scripts_began() {
  local before present
  before=$(recorded value "name = 'unfinished'") && present=$(objects here) || fail "The server stopped answering."
  [[ $(without "$present" "$before") == *'`ndb-operator-marker`@'* ]]
}

# Only the first server runs the init scripts, and only while no server has had clients.
join_cluster() {
  local running state deadline=$((SECONDS + start_seconds))
  while true; do
    state=$(cluster_state)
    running=$(peers)
    if [[ $state == unfinished ]] && { [[ -n $running ]] || has_served_since_the_scripts_began; }; then
      # The first server may have finished since the state was read.
      [[ $(cluster_state) != unfinished ]] || echo "The cluster is in use, so the remaining init scripts are not run"
      forget_unfinished
      break
    fi
    [[ -z $running && $state != 'in use' ]] || break
    [[ $state == unfinished ]] || ((${#init_scripts[@]})) || break
    if ((ordinal == 0)); then
      run_init_scripts "$state"
      return
    fi
    ((SECONDS < deadline)) || fail "Waited $start_seconds s for $cluster-mysqld-0 to finish the init scripts."
    pause 1
  done
  copy_definitions "$running"
}

forget_unfinished() {
  here --execute="BEGIN; DELETE FROM $record WHERE name = 'unfinished'; COMMIT"
}

# Usage: run_init_scripts STATE
run_init_scripts() {
  local script name finished before present own errors
  create_record
  if [[ $1 == unfinished ]]; then
    echo "Dropping what the init script that did not finish has created"
    before=$(recorded value "name = 'unfinished'")
    present=$(objects here)
    drop "$(without "$present" "$before")"
    own=$(recorded value "name = 'server $HOSTNAME'")
    add_missing "$own"
    [[ -e $scripts_begun ]] || drop_others_tables "$own" "$own"
    resume_events "$own" ""
  else
    present=$(objects here)
    store unfinished "$present" "server $HOSTNAME" ""
  fi
  : >"$scripts_begun"
  finished=$(recorded name "name LIKE 'script %'")
  for script in "${init_scripts[@]}"; do
    name=${script##*/}
    [[ $'\n'$finished$'\n' != *$'\n'"script $name"$'\n'* ]] || continue
    echo "Running $name"
    if ! errors=$({ as_root <"$script" 2>&1 >&3 | errors_without_values; } 3>&2); then
      remember_failure "The init script $name failed: $errors. Correct it, or delete this pod to try it again."
    fi
    present=$(objects here)
    own=$(definitions here)
    store "script $name" "" unfinished "$present" "server $HOSTNAME" "$own"
  done
  forget_unfinished
}

# Usage: copy_definitions PEERS. Where the peers differ, this server gets what any of them has.
copy_definitions() {
  local pod address time theirs all= restored= recovered= own newest rows=()
  own=$(recorded value "name = 'server $HOSTNAME'")
  newest=$(last_recorded_servers)
  # Before the peers' definitions, whose views may name these.
  [[ -z $1 ]] || add_missing "$(lines "$own" | awk -F '\t' '$1 == "TABLE"')"
  while read -r pod address; do
    if theirs=$(definitions on_peer "$address"); then
      echo "Copying accounts, views and routines from $pod"
      add_missing "$theirs"
      all+=$theirs$'\n'
      rows+=("$pod" "$theirs")
    fi
  done < <(lines "$1")
  if [[ -n $1 ]]; then
    ((${#rows[@]})) || fail "Could not read the accounts, views and routines of ${1%% *}; this pod's log says why."
  elif [[ -n $newest ]]; then
    while read -r pod time; do
      echo "No other server runs. Restoring the accounts, views and routines that $pod had at $time UTC"
      theirs=$(recorded value "name = 'server $pod'")
      add_missing "$theirs"
      restored+=$theirs$'\n'
    done <<<"$newest"
  elif ((${#init_scripts[@]})); then
    recover_from_init_scripts
    # The scripts' events run on the first server.
    if ((ordinal == 0)); then own=$recovered; else rows=("$cluster-mysqld-0" "$recovered"); fi
  fi
  # Not the rest of its record: what the peers had too, and lack now, has been dropped since.
  theirs=$(recorded value "name = 'only on $HOSTNAME'")
  add_missing "$theirs"
  drop_others_tables "$all$restored" "$own"
  resume_events "$own" "$all"
  own=$(definitions here)
  [[ -z $own ]] || { create_record && store_servers "$restored$recovered" "${rows[@]}" "$HOSTNAME" "$own"; } ||
    echo "The accounts, views and routines could not be kept in NDB"
}

# For a cluster from before the record, whose servers got their accounts from the init scripts at each start.
# The scripts run on a scratch server that is not connected to NDB, and its definitions are copied.
recover_from_init_scripts() {
  local scratch=/var/lib/ndb/run/scratch script option
  local options=(
    --no-defaults --datadir="$scratch" --socket="$socket" --pid-file="$scratch/pid"
    --lower-case-table-names="$(setting lower-case-table-names)" --character-set-server="$(setting character-set-server)"
    --secure-file-priv=NULL --skip-log-bin --performance-schema=OFF --innodb-buffer-pool-size=32M --loose-mysqlx=OFF
    --sql-mode="$(setting sql-mode | awk '{ sub(/,?NO_ENGINE_SUBSTITUTION/, ""); print }')"
  )
  for option in "${server[@]}"; do
    [[ $option != --user=* ]] || options+=("$option")
  done
  echo "No other server runs. Taking the accounts, views and routines from the init scripts, away from the data"
  stop_server
  rm -rf -- "$scratch"
  "${server[0]}" "${options[@]}" --initialize-insecure
  start_server "${server[0]}" "${options[@]}"
  for script in "${init_scripts[@]}"; do
    { as_root --force <"$script" 2>&1 >/dev/null || true; } | errors_without_values
  done
  # Every table is InnoDB here. One that the cluster lacks gets the default engine.
  recovered=$(definitions here | awk -F '\t' '$1 == "TABLE" { sub(/\) ENGINE=InnoDB/, ")") } { print }')
  stop_server
  rm -rf -- "$scratch"
  start_server "${server[@]}"
  wait_for_engine
  add_missing "$recovered"
}

# Usage: differing DEFINITIONS OTHER_DEFINITIONS. Prints the kind and name of each object that is not the same in both.
# Tables and databases are left out, since replacing one would lose rows.
differing() {
  awk -F '\t' '
    { sides[$0] = sides[$0] (FILENAME == ARGV[1] ? "a" : "b") }
    END {
      for (line in sides) {
        split(line, fields, "\t")
        if (sides[line] !~ /ab/ && fields[1] !~ /TABLE|DATABASE/) print fields[1] "\t" fields[2]
      }
    }' <(lines "$1") <(lines "$2")
}

# A server that returns on its own disk takes over what has changed on a peer since the stop hook looked at that
# peer. All else stays, including what only this server has.
catch_up() {
  local pod address uuid theirs changed own kept
  while read -r pod address; do
    uuid=$(on_peer "$address" --execute='SELECT @@server_uuid')
    [[ -e $seen_at_stop$uuid ]] || continue
    theirs=$(definitions on_peer "$address")
    changed=$(differing "$(<"$seen_at_stop$uuid")" "$theirs")
    [[ -n $changed ]] || continue
    echo "Taking over the accounts, views and routines that have changed on $pod"
    if [[ -z $server_pid ]]; then
      start_server "${server[@]}"
      wait_for_engine
    fi
    # Dropping a role or a routine takes rights from other accounts, so those are written down first.
    if [[ ! -s ${seen_at_stop}here ]]; then
      own=$(definitions here)
      lines "$own" >"${seen_at_stop}here"
    fi
    own=$(<"${seen_at_stop}here")
    kept=$(without "$own" "$changed")
    drop "$(steps create "$(without "$own" "$kept")")"
    add_missing "$(without "$theirs" "$(without "$theirs" "$changed")")"
    grant "$kept"
    resume_events "$(without "$own" "$kept")" "$theirs"
    rm -f -- "${seen_at_stop}here"
  done < <(peers)
  stop_server
}
