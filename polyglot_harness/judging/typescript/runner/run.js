// Checks the types in the working directory, then runs its tests with jest. The argument is an order in JSON.
'use strict';

require('./code-cache');
const fs = require('fs');
const path = require('path');
const project = require('./project');

const order = JSON.parse(fs.readFileSync(process.argv[2], 'utf8'));
const tests = order.tests.map((name) => path.resolve(name));
const finish = (report) => fs.writeFileSync(order.report, JSON.stringify(report));

async function configuration() {
  const { config } = await require('jest-config').readInitialOptions();
  ['preset', 'projects', 'testMatch', 'collectCoverage', 'extensionsToTreatAsEsm'].forEach((key) => delete config[key]);
  return JSON.stringify({
    verbose: true,
    ...config,
    rootDir: process.cwd(),
    cacheDirectory: fs.mkdtempSync(`${require('os').tmpdir()}/jest-`),
    haste: { forceNodeFilesystemAPI: true },
    moduleFileExtensions: ['ts', 'tsx', 'mts', 'cts', 'js', 'mjs', 'cjs', 'jsx', 'json', 'node'],
    // An import of "./a.js" means a.ts, where there is one.
    moduleNameMapper: {
      ...config.moduleNameMapper,
      ...project.aliases(),
      '^(\\.\\.?/.+)\\.([cm]?)js$': ['$1.$2js', '$1.$2ts', '$1.tsx'],
    },
    resolver: require.resolve('./code-cache'),
    testEnvironment: require.resolve('./guarded-environment'),
    testEnvironmentOptions: { enable: order.enable },
    testPathIgnorePatterns: [],
    testRegex: tests.map((test) => `^${test.replace(/[$^.*+?()[\]{}|\\]/g, '\\$&')}$`),
    transform: { '\\.[cm]?[jt]sx?$': require.resolve('./project') },
    transformIgnorePatterns: [],
  });
}

async function runTests() {
  const options = { config: await configuration(), runInBand: true, watchman: false };
  const { results } = await require('@jest/core').runCLI(options, [process.cwd()]);
  const { deselected } = require('./environment');
  const failed = results.testResults.flatMap((suite) => suite.testResults).filter((test) => test.status === 'failed');
  finish({
    passed: results.numPassedTests,
    failed: results.numFailedTests,
    failed_tests: failed.map((test) => [...test.ancestorTitles, test.title].join(' > ').toWellFormed()).sort(),
    skipped: results.numPendingTests + results.numTodoTests - deselected,
    complete: results.numRuntimeErrorTestSuites === 0 && deselected === 0,
  });
  if (!results.success) {
    process.on('exit', () => (process.exitCode = 1));
  }
  setTimeout(() => console.warn('Jest did not exit: a timer or a worker is still running.'), 1000).unref();
}

function typeErrors() {
  // Jest's own types are many files, and tests that import what they use do not need them as globals.
  const usesGlobals = tests.some((test) => !fs.readFileSync(test, 'utf8').includes('@jest/globals'));
  try {
    return project.typeErrors(tests, [...order.types, ...(usesGlobals ? ['jest'] : [])]);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return `error: The compiler gave up: ${error.message}`; // as on code that is nested too deeply
  }
}

function judge() {
  const errors = typeErrors();
  if (!errors) return runTests();
  console.error(`Checked the types.\n${errors}`);
  finish({ compiled: false });
}

// An order with no tests asks only whether the configuration is sound.
if (project.configErrors) {
  console.error(project.configErrors);
  process.exitCode = 1;
} else if (tests.length) {
  judge();
}
