# Telling a cluster that may be restored into from one that holds data, and emptying it after an attempt that failed.

# Exists from before a restore's first write until after its last. It is a table, because NDB writes all earlier
# commits to disk before it drops one.
readonly unfinished=kubestage_restoring
readonly users_tables="
  ndbinfo.dictionary_tables WHERE database_name != 'sys' AND table_name NOT LIKE 'NDB_BLOB%'
  AND NOT (database_name = 'mysql' AND table_name IN (
    '$unfinished', 'ndb_schema', 'ndb_schema_result', 'ndb_apply_status', 'ndb_sql_metadata',
    'ndb_index_stat_head', 'ndb_index_stat_sample'))"
readonly stored_accounts="mysql.global_grants WHERE priv = 'NDB_STORED_USER'"
readonly ndb_objects="ndbinfo.dict_obj_info JOIN ndbinfo.dict_obj_types ON type = type_id"

# Prints "unfinished", "empty" or "in use".
restore_state() {
  here --execute="SELECT CASE
    WHEN EXISTS (SELECT 1 FROM ndbinfo.dictionary_tables WHERE database_name = 'mysql' AND table_name = '$unfinished')
      THEN 'unfinished'
    WHEN EXISTS (SELECT 1 FROM $users_tables)
      OR EXISTS (SELECT 1 FROM $stored_accounts) THEN 'in use'
    ELSE 'empty' END"
}

begin_restore() {
  here --execute="CREATE TABLE mysql.$unfinished (id INT, PRIMARY KEY USING HASH (id)) ENGINE=NDBCLUSTER"
}

# Usage: end_restore SECONDS_AT_ITS_START
# When all data nodes crash they lose their last commits, and a step that connects afterwards cannot tell.
end_restore() {
  local uptime
  uptime=$(here --execute='SELECT MAX(uptime) FROM ndbinfo.nodes')
  ((uptime >= SECONDS - $1)) || fail "Every data node has restarted during the restore, so rows may be missing."
  here --execute="DROP TABLE mysql.$unfinished"
}

drop_unfinished_restore() {
  local present left
  echo "Dropping what an earlier attempt has restored"
  present=$(objects here)
  drop "$(lines "$present" | awk -F '\t' '$1 == "DATABASE"')"
  here --raw --execute="
    SELECT CONCAT('DROP USER ', $(identifier user @ host), ';') FROM $stored_accounts;
    SELECT CONCAT('DROP TABLE ', $(identifier database_name . table_name), ';') FROM $users_tables;
    SELECT CONCAT('ALTER TABLESPACE ', $(identifier parent_name), ' DROP DATAFILE ', QUOTE(name), ';')
      FROM ndbinfo.files WHERE type = 'Data file';
    SELECT CONCAT('DROP TABLESPACE ', $(identifier fq_name), ';') FROM $ndb_objects WHERE type_name = 'Tablespace';
    SELECT CONCAT('DROP LOGFILE GROUP ', $(identifier fq_name), ' ENGINE=NDBCLUSTER;')
      FROM $ndb_objects WHERE type_name = 'Log file group'" >"$work/drop.sql"
  here --init-command="$plain_session" <"$work/drop.sql"
  left=$(here --execute="SELECT COUNT(*) FROM $users_tables")
  ((left == 0)) || fail "$left tables of an earlier attempt could not be dropped."
}
