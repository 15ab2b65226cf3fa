#!/bin/sh
# The go command starts each package's test program through this script, in that package's folder.
# The program prints past the go command, which would keep all of its output in memory.
unset GOGC GOMAXPROCS
exec >&3 2>&3 3>&-
printf '\026--- PACKAGE: %s\n' "$(pwd -P)"
exec "$@" -test.v=test2json
