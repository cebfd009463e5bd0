# Reading what NDB does not share between SQL servers: accounts, views, routines, triggers, events, plugins,
# and the columns (never the rows) of tables in other engines.
#
# A server's definitions are lines with four fields, separated by tabs and escaped as `mysql --batch` does it:
#   the kind of object, its quoted name, a step, and the SQL for that step.
# The steps are "create", "grant" for an account's rights, and "enable" for an event that runs on that server.
#
# CLIENT is a command such as `as_operator` or `on_peer ADDRESS`. The script that includes this file defines
# `here`, the client for its own server.

readonly plain_session="SET SESSION sql_mode = '', lock_wait_timeout = 20, foreign_key_checks = 0;"
readonly system_schemas="'information_schema', 'performance_schema', 'ndbinfo', 'sys'"
# Ends each statement, since the body of a routine has semicolons.
readonly statement_end='$kubestage$'
readonly awk_functions='
  BEGIN { FS = OFS = "\t" }
  function unescaped(text,    parts, count, i, result) {
    count = split(text, parts, /\\\\/)
    for (i = 1; i <= count; i++) {
      gsub(/\\n/, "\n", parts[i])
      gsub(/\\t/, "\t", parts[i])
      result = result (i > 1 ? "\\" : "") parts[i]
    }
    return result
  }'

lines() {
  [[ -z $1 ]] || printf '%s\n' "$1"
}

# Usage: identifier COLUMN [SEPARATOR COLUMN]. Prints the SQL expression for a quoted name.
identifier() {
  local first="'\`', REPLACE(CONVERT($1 USING utf8mb4), '\`', '\`\`'), '\`'"
  echo "CONCAT($first${2:+, '$2', $(identifier "$3")})"
}

# Usage: objects CLIENT... Prints each object's kind, name, whether NDB shares it, and what creating it needs.
objects() {
  "$@" --execute="$plain_session
    SELECT 'SETTING', 'partial_revokes', 0, 'SET PERSIST partial_revokes = ON' FROM DUAL WHERE @@partial_revokes;
    SELECT 'PLUGIN', name, 0, CONCAT('INSTALL PLUGIN ', $(identifier name), ' SONAME ', QUOTE(dl)) FROM mysql.plugin;
    SELECT 'COMPONENT', component_urn, 0, CONCAT('INSTALL COMPONENT ', QUOTE(component_urn))
      FROM mysql.component ORDER BY component_id;
    SELECT 'DATABASE', $(identifier SCHEMA_NAME), 0, '' FROM information_schema.SCHEMATA
      WHERE SCHEMA_NAME NOT IN ($system_schemas, 'mysql') ORDER BY 2;
    SELECT 'USER', $(identifier user @ host),
        (user, host) IN (SELECT user, host FROM mysql.global_grants WHERE priv = 'NDB_STORED_USER'), ''
      FROM mysql.user
      WHERE user NOT IN ('mysql.sys', 'mysql.session', 'mysql.infoschema', 'ndb-operator-user', 'ndb-operator-local')
        AND (user, host) NOT IN (('root', 'localhost'), ('healthchecker', 'localhost')) ORDER BY 2;
    SELECT IF(TABLE_TYPE = 'VIEW', 'VIEW', 'TABLE'), $(identifier TABLE_SCHEMA . TABLE_NAME),
        ENGINE <=> 'ndbcluster', $(identifier TABLE_SCHEMA)
      FROM information_schema.TABLES WHERE TABLE_SCHEMA NOT IN ($system_schemas, 'mysql') ORDER BY 1, 2;
    SELECT ROUTINE_TYPE, $(identifier ROUTINE_SCHEMA . ROUTINE_NAME), 0, $(identifier ROUTINE_SCHEMA)
      FROM information_schema.ROUTINES
      WHERE ROUTINE_SCHEMA NOT IN ($system_schemas) AND ROUTINE_NAME != 'IsNdbclusterSetupComplete' ORDER BY 1, 2;
    SELECT 'TRIGGER', $(identifier TRIGGER_SCHEMA . TRIGGER_NAME), 0, $(identifier TRIGGER_SCHEMA)
      FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA NOT IN ($system_schemas) ORDER BY ACTION_ORDER, 2;
    SELECT 'EVENT', $(identifier EVENT_SCHEMA . EVENT_NAME), 0, $(identifier EVENT_SCHEMA)
      FROM information_schema.EVENTS ORDER BY 2"
}

# Usage: definitions CLIENT...
definitions() {
  local listed shown
  listed=$(objects "$@") || return
  shown=$(lines "$listed" | awk -v session="$plain_session" "$awk_functions"'
    BEGIN { print session, "SET SESSION print_identified_with_as_hex = ON;" }
    $3 { next }
    { print "SELECT \047kubestage: next object\047, " NR ";" }
    $1 !~ /SETTING|PLUGIN|COMPONENT/ { print "SHOW CREATE " $1 " " unescaped($2) ";" }
    $1 == "USER" { print "SHOW GRANTS FOR " unescaped($2) ";" }' | "$@" --binary-mode) || return
  awk -v end="$statement_end" "$awk_functions"'
    function step(name, sql) { print kind, object, name, sql }
    function create(mode, collation, sql,    session) {
      session = "SET SESSION sql_mode = \047" mode "\047, collation_connection = \047" collation "\047"
      step("create", "USE " needs end "\\n" session end "\\n" sql)
    }
    FILENAME == ARGV[1] { listed[FNR] = $0; next }
    $1 == "kubestage: next object" {
      split(listed[$2], fields, "\t")
      kind = fields[1]; object = fields[2]; needs = fields[4]
      if (kind ~ /SETTING|PLUGIN|COMPONENT/) step("create", needs)
      next
    }
    kind == "USER" && /^CREATE USER/ {
      # A default role must be granted first.
      if (match($0, / DEFAULT ROLE `.*` REQUIRE /)) {
        step("grant", "ALTER USER " object substr($0, RSTART, RLENGTH - length(" REQUIRE ")))
        $0 = substr($0, 1, RSTART) substr($0, RSTART + RLENGTH - length("REQUIRE "))
      }
      step("create", $0)
      next
    }
    # Rights on a table that a server lacks can be granted only together with CREATE.
    kind == "USER" && /^GRANT [A-Z, ]+ ON (`[^`]*`)+\.`/ && !/^GRANT (ALL|([A-Z ]+, )*CREATE(,| ON ))/ {
      match($0, / ON (`[^`]*`)+\.(`[^`]*`)+/)
      $0 = "GRANT CREATE," substr($0, length("GRANT ")) end "\\nREVOKE CREATE" substr($0, RSTART, RLENGTH) " FROM " object
    }
    kind == "USER" { step("grant", $0) }
    kind == "DATABASE" { step("create", $2) }
    kind == "TABLE" { sub(/ AUTO_INCREMENT=[0-9]+/, "", $2); create("", "utf8mb4_bin", $2) }
    kind == "VIEW" { create("", $4, $2) }
    kind ~ /FUNCTION|PROCEDURE|TRIGGER/ { create($2, $5, $3) }
    kind == "EVENT" {
      # The copy is disabled, or the event would fire once on each server.
      match($4, / PRESERVE (ENABLE|DISABLE)/)
      runs = substr($4, RSTART, RLENGTH) ~ /ENABLE/
      sql = substr($4, 1, RSTART) "PRESERVE DISABLE" substr($4, RSTART + RLENGTH)
      create($2, $6, "SET SESSION time_zone = \047" $3 "\047" end "\\n" sql)
      # Without the definer, ALTER would put its own user there.
      match($4, / DEFINER=(`[^`]*`)+@(`[^`]*`)+ /)
      if (runs) step("enable", "ALTER" substr($4, RSTART, RLENGTH) "EVENT " object " ENABLE")
    }' <(lines "$listed") <(lines "$shown")
}

# Usage: without LINES OTHER_LINES. Prints the lines whose object is not among the others.
without() {
  awk -F '\t' 'FILENAME == ARGV[1] { known[$1, $2]; next } !(($1, $2) in known)' <(lines "$2") <(lines "$1")
}

# Usage: steps STEP DEFINITIONS
steps() {
  lines "$2" | awk -F '\t' -v step="$1" '$3 == step'
}
