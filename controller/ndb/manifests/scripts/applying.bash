# Making and dropping objects on this server, from the lines that definitions.bash describes.

# Usage: run_steps DEFINITIONS. Goes on after a statement that fails, and prints the errors.
run_steps() {
  lines "$1" | awk -v session="${plain_session%;}" -v end="$statement_end" "$awk_functions"'
    BEGIN { print "DELIMITER " end }
    { print session end; print unescaped($4); print end }' |
    { here --binary-mode --comments --force 2>&1 >/dev/null || true; } | errors_without_values
  # Unlike a failed statement, a lost server must end the script.
  here --execute='DO 1'
}

# Usage: add_missing DEFINITIONS. An object that this server already has stays as it is.
# One that cannot be made, such as a view of a table that is gone, is named and does not keep the server down.
add_missing() {
  local present new left before= errors=
  present=$(objects here)
  new=$(without "$1" "$present")
  left=$(steps create "$new")
  # The source server has accepted these functions already.
  here --execute='SET GLOBAL log_bin_trust_function_creators = ON'
  # A view can be made only after the views and functions that it uses.
  while [[ -n $left && $left != "$before" ]]; do
    errors=$(run_steps "$left")
    present=$(objects here)
    before=$left left=$(without "$left" "$present")
  done
  lines "$left" | awk -F '\t' '{ print "Could not copy " tolower($1) " " $2 }'
  [[ -z $left ]] || lines "$errors"
  grant "$(without "$new" "$left")"
}

# Usage: drop_others_tables COPIED_DEFINITIONS OWN_DEFINITIONS
# Tables outside NDB were made, without rows, so that views could name them. Left in place, an empty one
# would give wrong answers, and would hide the real table once that is moved into NDB.
drop_others_tables() {
  local made others
  made=$(objects here | awk -F '\t' '$1 == "TABLE" && !$3')
  made=$(without "$made" "$(without "$made" "$1")")
  others=$(without "$made" "$2")
  drop "$others"
  lines "$others" | awk -F '\t' '{ print "The table " $2 " is not in NDB, so this server does not have it" }'
  without "$made" "$others" | awk -F '\t' '{ print "The table " $2 " was not in NDB, so its rows are gone" }'
}

# Usage: grant DEFINITIONS
grant() {
  local rights
  rights=$(steps grant "$1")
  run_steps "$(lines "$rights" | awk -F '\t' '$4 !~ /^ALTER/')"
  run_steps "$(lines "$rights" | awk -F '\t' '$4 ~ /^ALTER/')"
}

# Usage: resume_events OWN_DEFINITIONS PEERS_DEFINITIONS. Enables the events that ran here and run nowhere else.
resume_events() {
  run_steps "$(without "$(steps enable "$1")" "$(steps enable "$2")")"
}

# Usage: drop OBJECTS
drop() {
  run_steps "$(lines "$1" | awk "$awk_functions"'
    $1 !~ /SETTING|PLUGIN|COMPONENT/ { drops[++count] = $1 OFS $2 OFS "drop" OFS "DROP " $1 " IF EXISTS " $2 }
    END { while (count) print drops[count--] }')"
}
