# Talking to SQL servers. No password stands on a command line: each comes from a file or a pipe.

# The operator's login. The init script writes it, and it goes with the pod.
readonly operator_options=/var/lib/ndb/run/operator.cnf
# It is there once every server has the cluster's certificate.
readonly peers_authority=/var/lib/ndb/sql-tls/peers-ca.crt
readonly cluster=${HOSTNAME%-mysqld-*} ordinal=${HOSTNAME##*-}
# More would only make starts and stops slower.
readonly most_peers=3

# Usage: client OPTION_FILE [ARGUMENT...]
client() {
  mysql --defaults-file="$1" --batch --skip-column-names --default-character-set=utf8mb4 \
    --init-command='SET SESSION sql_log_bin = 0' "${@:2}"
}

as_operator() {
  client "$operator_options" "$@"
}

# Usage: on_peer ADDRESS [ARGUMENT...]
on_peer() {
  local trust=(--get-server-public-key)
  [[ ! -e $peers_authority ]] || trust=(--ssl-mode=VERIFY_CA --ssl-ca="$peers_authority")
  as_operator --protocol=tcp --host="$1" --connect-timeout=5 "${trust[@]}" "${@:2}"
}

# Prints "<pod> <address>" for other SQL servers that take connections. One that is being set up takes none.
peers() {
  local number pod address answer missing=0 found=0
  # A pod that is being replaced has no address for a moment, so one missing name does not end the search.
  for ((number = 0; found < most_peers && (number < ordinal || missing < 3); number++)); do
    ((number != ordinal)) || { missing=0 && continue; }
    pod=$cluster-mysqld-$number
    if ! address=$(getent hosts "$pod.$cluster-mysqld.$NDB_POD_NAMESPACE.svc"); then
      missing=$((missing + 1))
      continue
    fi
    missing=0 address=${address%%[[:space:]]*}
    # Errors 2003 and 2013 say that nothing listens, or that nothing answers.
    if answer=$(on_peer "$address" --execute='DO 1' 2>&1) || [[ ! $answer =~ ERROR\ (2003|2013) ]]; then
      echo "$pod $address"
      found=$((found + 1))
    fi
  done
}

# Filters MySQL's output down to its errors, without the values and statements that they quote, since those
# may be passwords. The client's errors that are listed here quote nothing but names.
errors_without_values() {
  awk '
    /^ERROR (1007|1008|1044|1045|1049|1050|1051|1054|1146|1305|1396|2002|2003)[ :]/ { print; next }
    /^ERROR|\[ERROR\]/ {
      if (match($0, /unknown (variable|option) \047[-_.A-Za-z0-9]*/)) print substr($0, 1, RSTART + RLENGTH - 1) "\047"
      else if (match($0, /(^|[^A-Za-z])[\047"`]/)) print substr($0, 1, RSTART + RLENGTH - 2) "..."
      else print
    }'
}
