#!/bin/sh
# The test command of JavaScript and TypeScript. The judge runs it in a fresh copy of an exercise:
#
#   npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]
#
# NODE_MODULES is the prepared, read-only package directory. REPORT receives each test's outcome as JSON.
# The tests that Exercism ships switched off are enabled in each TEST_FILE, and in ./*.spec.js.
# With --typescript=none, x or all in place of --all-tests, the types are checked first, and those tests are enabled.
set -eu

modules=${1:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]}
report=${2:?usage: npm-test.sh NODE_MODULES REPORT [--all-tests] [TEST_FILE...]}
shift 2

ln -s "$modules" node_modules
# A large young heap spares most of the garbage collections while jest loads.
exec node --min-semi-space-size=32 --max-semi-space-size=32 "$modules/.jest-runner/run.js" "$report" "$@" ./*.spec.js
