#!/bin/bash
# Runs before this SQL server is stopped. Its pod leaves the ready Service when it is deleted, but proxies and
# load balancers send it new connections until they have heard of that.
source management.bash

pause 5
