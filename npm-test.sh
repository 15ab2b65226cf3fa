#!/bin/sh
# The JavaScript test command. The judge runs it in a fresh copy of an exercise:
#
#   npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]
#
# NODE_MODULES is the prepared, read-only package directory. REPORT receives the test counts as JSON.
set -eu

modules=${1:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]}
report=${2:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]}
shift 2

# Exercism ships all tests but the first switched off. The sed of macOS has neither \b nor GNU's -i.
gap='[^[:alnum:]_]'
enable="s/(^|$gap)xtest\(/\1test(/g"
if [ "${1-}" = --all-tests ]; then
    enable="s/(^|$gap)x(test|it|describe)([(.])/\1\2\3/g; s/(^|$gap)(test|it|describe)\.skip($gap|\$)/\1\2\3/g"
    shift
fi
for spec in ./*.spec.js "$@"; do
    if [ -f "$spec" ]; then
        LC_ALL=C sed -E "$enable" <"$spec" >"$report.spec"
        cat "$report.spec" >"$spec"
    fi
done

ln -s "$modules" node_modules
# A large young heap spares most of the garbage collections while jest loads.
exec node --min-semi-space-size=32 --max-semi-space-size=32 "$modules/.jest-runner/run.js" "$report"
