#!/bin/sh
# GOGC and GOMAXPROCS save the compiler's time. A time limit of go's own would hide a deadlock.
# Outcomes also go to a file, so that none is lost when a solution prints more than the sandbox keeps.
# tee, unlike sed, holds back no output, which would be lost when the tests are killed.
{ GOGC=800 GOMAXPROCS=1 go test -v -count=1 -timeout=0 "$@" ./... 2>&1 3>&1; echo $? > ../status; } |
    tee /dev/stderr | sed -n "/$(printf '\026')--- /w ../outcomes"
read -r status < ../status
exit "$status"
