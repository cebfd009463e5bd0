#!/bin/bash
# Runs before this management server is stopped. Data nodes whose pods were deleted with it need it to stop
# in order, so it stays until they are down, or until none of them has been stopping for a while.
set -u
source management.bash

# Longer than a data pod takes from its deletion to its request to stop.
readonly quiet_seconds=10

last_stop=$SECONDS
while ((SECONDS - last_stop < quiet_seconds)); do
  nodes=$(states localhost:1186)
  # No answer proves nothing: a server can be slow to list its nodes just after one has left.
  [[ -z $nodes || $nodes =~ started|stopping ]] || exit 0
  [[ $nodes != *stopping* ]] || last_stop=$SECONDS
  pause 0.5
done
