#!/bin/bash
# Usage: mysqld-healthcheck.sh DATA_DIRECTORY [MOST_LOG_FILES]
# A server takes connections before its NDB engine is usable, so answering is not enough.
set -u

# The archiver removes the binary logs that it has stored. While it cannot, a gap is better than a full volume.
limit_logs() {
  local files=("$1"/*.*[0-9][0-9][0-9][0-9][0-9][0-9]) oldest_kept
  local client=(mysql --defaults-file=/var/lib/ndb/run/operator.cnf --batch --skip-column-names)
  ((${#files[@]} > $2)) || return
  oldest_kept=$("${client[@]}" --execute='SHOW BINARY LOGS' |
    awk -F '\t' -v most="$2" '{ names[NR] = $1 } END { print names[NR - most + 1] }')
  [[ $oldest_kept =~ ^[-_.[:alnum:]]+$ ]] && "${client[@]}" --execute="PURGE BINARY LOGS TO '$oldest_kept'"
}
(($# < 2)) || limit_logs "$1" "$2"

# The function is true only while the engine's binlog thread is idle, which on a busy server it seldom is.
# The count of participants is above 0 from the end of the engine's setup until the cluster is lost.
# Releases of NDB that have no such count are judged by the function alone.
answer=$(mysql --defaults-extra-file="$1/healthcheck.cnf" --batch --skip-column-names --execute="
  SELECT 'idle', mysql.IsNdbclusterSetupComplete();
  SHOW GLOBAL STATUS WHERE Variable_name IN ('Ndb_number_of_ready_data_nodes', 'Ndb_schema_participant_count')
") || exit 1

is_positive() {
  [[ $answer =~ $1[[:space:]][1-9] ]]
}

is_positive idle && exit 0
is_positive Ndb_schema_participant_count && is_positive Ndb_number_of_ready_data_nodes && exit 0
echo "the server answers, but its NDB engine is not set up yet"
exit 1
