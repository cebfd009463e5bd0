#!/bin/bash
# Usage: mysqld-healthcheck.sh DATA_DIRECTORY
# A server takes connections before its NDB engine is usable, so answering is not enough.
set -u

ready=$(mysql --defaults-extra-file="$1/healthcheck.cnf" --batch --skip-column-names \
  --execute='SELECT mysql.IsNdbclusterSetupComplete()') || exit 1
if [[ $ready != 1 ]]; then
  echo "the server answers, but its NDB engine is not set up yet"
  exit 1
fi
