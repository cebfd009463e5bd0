#!/bin/bash
# Usage: mysqld-healthcheck.sh DATA_DIRECTORY
# A server takes connections before its NDB engine is usable, so answering is not enough.
set -u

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
