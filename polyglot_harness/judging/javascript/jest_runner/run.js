// Runs jest on the working directory. npm-test.sh describes the arguments.
'use strict';

// Optimising jest's start-up code costs more than it saves. A hot loop is still optimised within milliseconds.
if (process.versions.node.startsWith('20.')) {
  require('v8').setFlagsFromString('--interrupt-budget=2000000'); // V8's flags differ between releases
}
require('./code-cache');
const fs = require('fs');
const path = require('path');
const Environment = require('./environment');

const [reportFile, ...words] = process.argv.slice(2);
const files = words.filter(fs.existsSync);
const typescript = words.find((word) => word.startsWith('--typescript='))?.split('=')[1];
const finish = (report) => fs.writeFileSync(reportFile, JSON.stringify(report));

function javascriptOptions() {
  const { enable } = require('./transform');
  for (const spec of files) {
    fs.writeFileSync(spec, enable(fs.readFileSync(spec, 'latin1'), words.includes('--all-tests')), 'latin1');
  }
  return { transform: JSON.stringify({ '\\.[jt]sx?$': require.resolve('./transform') }) };
}

function report(suites) {
  const loadErrors = suites.map((suite) => suite.testExecError).filter(Boolean);
  const tests = suites.flatMap((suite) =>
    suite.testResults.map((test) => ({
      name: [...test.ancestorTitles, test.title].join(' > ').toWellFormed(),
      outcome: ['passed', 'failed'].includes(test.status) ? test.status : 'skipped',
      group: path.relative('.', suite.testFilePath),
    })),
  );
  return {
    tests: tests.sort((one, other) => (one.name < other.name ? -1 : Number(one.name > other.name))),
    built: Boolean(typescript) || !loadErrors.some((error) => /^SyntaxError\b/m.test(error.stack)),
    whole: loadErrors.length === 0 && Environment.deselected === 0,
  };
}

// Like jest's own command, this does not force an exit: a timer or worker left running is a time-out.
async function runJest(ownOptions) {
  const options = {
    cacheDirectory: fs.mkdtempSync(`${require('os').tmpdir()}/jest-`),
    env: require.resolve('./environment'),
    haste: JSON.stringify({ forceNodeFilesystemAPI: true }),
    resolver: require.resolve('./code-cache'),
    runInBand: true,
    watchman: false,
    ...(await ownOptions),
  };
  const { results } = await require('@jest/core').runCLI(options, [process.cwd()]);
  finish(report(results.testResults));
  if (!results.success) {
    process.on('exit', () => (process.exitCode = 1));
  }
  setTimeout(() => console.warn('Jest did not exit: a timer or a worker is still running.'), 1000).unref();
}

function runTypescript(project) {
  if (project.configErrors) {
    console.error(`tsconfig.json is not valid: ${project.configErrors}`);
    process.exit(1);
  }
  const tests = files.filter((name) => !name.endsWith('.js')).map((name) => path.resolve(name));
  const errors = project.typeErrors(tests);
  if (!errors) return runJest(project.jestOptions(tests, typescript));
  console.error(`Checked the types.\n${errors}`);
  finish({ built: false });
}

if (typescript) {
  runTypescript(require('./typescript'));
} else {
  runJest(javascriptOptions());
}
