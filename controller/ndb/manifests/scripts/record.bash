# What the SQL servers keep in NDB, so that it lasts as long as the data does. The rows are named:
#   server POD    that server's definitions when it or a peer last joined or stopped
#   only on POD   those of them that its peers did not have
#   script FILE   an init script that has finished
#   unfinished    while the init scripts are under way, the objects from before the current one

readonly record=mysql.kubestage_setup

create_record() {
  here --execute="$plain_session
    CREATE TABLE IF NOT EXISTS $record (
      name VARBINARY(600) NOT NULL, value LONGBLOB NOT NULL, saved DATETIME(6) NOT NULL, PRIMARY KEY USING HASH (name)
    ) ENGINE=NDBCLUSTER"
}

# Usage: store NAME VALUE [NAME VALUE]... Writes all or none, and gives them the same time.
store() {
  {
    echo "$plain_session SET @now = UTC_TIMESTAMP(6); BEGIN;"
    while (($#)); do
      echo "REPLACE INTO $record VALUES ($(binary_literal "$1"), $(binary_literal "$2"), @now);"
      shift 2
    done
    echo 'COMMIT;'
  } | here --binary-mode 2>&1 | errors_without_values
}

# Usage: store_servers SHARED_DEFINITIONS POD DEFINITIONS [POD DEFINITIONS]...
# The first are those that other servers have too, though these are not listed.
store_servers() {
  local servers=("${@:2}") rows=() this other others
  for ((this = 0; this < ${#servers[@]}; this += 2)); do
    others=$1
    for ((other = 0; other < ${#servers[@]}; other += 2)); do
      ((other == this)) || others+=$'\n'${servers[other + 1]}
    done
    rows+=("server ${servers[this]}" "${servers[this + 1]}")
    rows+=("only on ${servers[this]}" "$(without "${servers[this + 1]}" "$others")")
  done
  store "${rows[@]}"
}

binary_literal() {
  lines "$1" | awk '
    BEGIN { printf "_binary\047" }
    { gsub(/[\\\047]/, "&&"); printf "%s%s", (NR > 1 ? "\\n" : ""), $0 }
    END { printf "\047" }'
}

# Usage: recorded COLUMNS CONDITION
recorded() {
  local exists
  exists=$(here --execute="
    SELECT COUNT(*) FROM information_schema.TABLES WHERE TABLE_SCHEMA = 'mysql' AND TABLE_NAME = '${record#*.}'") || return
  ((exists)) || return 0
  here --raw --execute="$plain_session SELECT $1 FROM $record WHERE $2"
}

# Prints "<pod> <time>" for the server that was recorded last, and for the peers that were recorded with it.
# An older row may hold accounts that have been dropped since.
last_recorded_servers() {
  recorded 'SUBSTRING(name, 8), CAST(saved AS DATETIME)' "name LIKE 'server %' AND saved = (
    SELECT MAX(saved) FROM $record WHERE name LIKE 'server %') ORDER BY name"
}
