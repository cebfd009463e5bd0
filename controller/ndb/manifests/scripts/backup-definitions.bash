# The first container of a backup. It writes each SQL server's definitions, and how much data each data node holds.
# NDB_BACKUP_SERVERS has "<ordinal>=<address>" for each server, and SQL_TLS_ARGUMENTS the client's TLS options.
set -euo pipefail
shopt -s inherit_errexit
source servers.bash
source definitions.bash

# As process 1 this shell would otherwise ignore the signal.
trap 'exit 143' TERM

# Usage: on_server ADDRESS [ARGUMENT...]. The password is in MYSQL_PWD.
on_server() {
  client /dev/null --user=ndb-operator-user --protocol=tcp --host="$1" --connect-timeout=10 \
    --get-server-public-key $SQL_TLS_ARGUMENTS "${@:2}"
}

# Usage: save FILE COMMAND...
save() {
  local errors
  errors=$({ "${@:2}" 2>&1 >"$NDB_BACKUP_SCRATCH/$1"; } | errors_without_values) && return
  echo "${errors:-the SQL server gave no answer}" >"$NDB_BACKUP_REPORT"
  exit 1
}

for server in $NDB_BACKUP_SERVERS; do
  save "${server%%=*}.tsv" definitions on_server "${server#*=}"
done
save sizes on_server "${server#*=}" --execute="
  SELECT COALESCE(MAX(used), 0) FROM ndbinfo.memoryusage WHERE memory_type = 'Data memory';
  SELECT COALESCE(SUM((TOTAL_EXTENTS - FREE_EXTENTS) * EXTENT_SIZE), 0) FROM information_schema.FILES
    WHERE ENGINE = 'ndbcluster' AND FILE_TYPE = 'DATAFILE'"
