#!/bin/sh
# The JavaScript test command. The judge runs it in a fresh copy of an exercise:
#
#   npm-test.sh NODE_MODULES REPORT [--all-tests]
#
# NODE_MODULES is the prepared, read-only package directory. REPORT receives the test counts as JSON.
set -eu

modules=${1:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests]}
report=${2:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests]}

# Exercism ships all tests but the first switched off.
enable='s/\bxtest\(/test(/g'
if [ "${3-}" = --all-tests ]; then
    enable='s/\bx(test|it|describe)([(.])/\1\2/g; s/\b(test|it|describe)\.skip\b/\1/g'
fi
sed -E -i "$enable" ./*.spec.js

ln -s "$modules" node_modules
# A large young heap spares most of the garbage collections while jest loads.
exec node --min-semi-space-size=32 --max-semi-space-size=32 "$modules/.jest-runner/run.js" "$report"
