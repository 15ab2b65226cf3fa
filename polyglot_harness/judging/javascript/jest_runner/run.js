// Runs jest on the working directory. npm-test.sh describes the arguments.
'use strict';

// Optimising jest's start-up code costs more than it saves. A hot loop is still optimised within milliseconds.
if (process.versions.node.startsWith('20.')) {
  require('v8').setFlagsFromString('--interrupt-budget=2000000'); // V8's flags differ between releases
}
require('./code-cache');
const fs = require('fs');
const { runCLI } = require('@jest/core');
const Environment = require('./environment');
const { enable } = require('./transform');

const [reportFile, ...specs] = process.argv.slice(2);
for (const spec of specs.filter(fs.existsSync)) {
  fs.writeFileSync(spec, enable(fs.readFileSync(spec, 'latin1'), specs[0] === '--all-tests'), 'latin1');
}

const options = {
  cacheDirectory: fs.mkdtempSync(`${require('os').tmpdir()}/jest-`),
  env: require.resolve('./environment'),
  haste: JSON.stringify({ forceNodeFilesystemAPI: true }),
  resolver: require.resolve('./code-cache'),
  runInBand: true,
  transform: JSON.stringify({ '\\.[jt]sx?$': require.resolve('./transform') }),
  watchman: false,
};

function report(results) {
  const loadErrors = results.testResults.map((suite) => suite.testExecError).filter(Boolean);
  const failed = results.testResults.flatMap((suite) => suite.testResults).filter((test) => test.status === 'failed');
  return {
    compiled: !loadErrors.some((error) => /^SyntaxError\b/m.test(error.stack)),
    passed: results.numPassedTests,
    failed: results.numFailedTests,
    failed_tests: failed.map((test) => [...test.ancestorTitles, test.title].join(' > ').toWellFormed()).sort(),
    skipped: results.numPendingTests + results.numTodoTests - Environment.deselected,
    complete: loadErrors.length === 0 && Environment.deselected === 0,
  };
}

// Like jest's own command, this does not force an exit: a timer or worker left running is a time-out.
runCLI(options, [process.cwd()]).then(({ results }) => {
  fs.writeFileSync(reportFile, JSON.stringify(report(results)));
  if (!results.success) {
    process.on('exit', () => (process.exitCode = 1));
  }
  setTimeout(() => console.warn('Jest did not exit: a timer or a worker is still running.'), 1000).unref();
});
