// The compiler's view of the working directory: its options, its type errors, and each file as JavaScript.
'use strict';

const fs = require('fs');
const path = require('path');
const ts = require('typescript');

const DEFAULTS = {
  compilerOptions: {
    strict: true,
    target: 'ES2022',
    lib: ['ES2023'],
    module: 'ESNext',
    moduleResolution: 'Bundler',
    allowImportingTsExtensions: true,
    esModuleInterop: true,
    resolveJsonModule: true,
  },
};
const NO_INPUTS = 18003;
// A variable with no type: in a test, no solution can cause this error or mend it.
const UNTYPED_VARIABLE = [7005, 7034];
const ROOT = process.cwd();

const file = ts.sys.fileExists('tsconfig.json') ? ts.readConfigFile('tsconfig.json', ts.sys.readFile) : {};
const parsed = ts.parseJsonConfigFileContent(file.config ?? DEFAULTS, ts.sys, ROOT);
// Nothing is written, so whatever says where to write is beside the point.
const options = { ...parsed.options, noEmit: true, skipLibCheck: true };
['rootDir', 'composite', 'incremental', 'tsBuildInfoFile', 'emitDeclarationOnly'].forEach((key) => delete options[key]);

const format = (diagnostics) =>
  ts.formatDiagnostics(diagnostics, {
    getCanonicalFileName: (name) => name,
    getCurrentDirectory: () => ROOT,
    getNewLine: () => '\n',
  });

const configErrors = format([file.error, ...parsed.errors].filter((error) => error && error.code !== NO_INPUTS));

function typeErrors(tests) {
  // Jest's own types are many files, and tests that import what they use do not need them as globals.
  const usesGlobals = tests.some((test) => !fs.readFileSync(test, 'utf8').includes('@jest/globals'));
  const types = Object.keys(require('./packages.json').dependencies)
    .filter((name) => name.startsWith('@types/') && (usesGlobals || name !== '@types/jest'))
    .map((name) => name.replace('@types/', ''));
  try {
    return check(tests, types);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return `error: The compiler gave up: ${error.message}`; // as on code that is nested too deeply
  }
}

function check(tests, types) {
  const settings = { ...options, types: [...new Set([...(options.types ?? []), ...types])] };
  const host = ts.createCompilerHost(settings);
  host.jsDocParsingMode = ts.JSDocParsingMode?.ParseForTypeErrors;
  const program = ts.createProgram([...new Set([...parsed.fileNames, ...tests])], settings, host);
  const own = program.getSourceFiles().filter((source) => !source.fileName.includes('/node_modules/'));
  const syntax = own.flatMap((source) => program.getSyntacticDiagnostics(source));
  const errors = syntax.length ? syntax : own.flatMap((source) => program.getSemanticDiagnostics(source));
  return format(errors.filter(({ code, file }) => !(UNTYPED_VARIABLE.includes(code) && tests.includes(file.fileName))));
}

// Jest promises that jest.mock() takes effect before the imports that stand above it.
const hoistMocks = (context) => (source) => {
  const place = (statement) => {
    if (statement.moduleSpecifier?.text === '@jest/globals') return 0;
    const callee = ts.isExpressionStatement(statement) && statement.expression.expression;
    return callee?.expression?.text === 'jest' && /^(un)?mock$/.test(callee.name?.text) ? 1 : 2;
  };
  const mocks = source.statements.some((statement) => place(statement) === 1);
  const sorted = [...source.statements].sort((one, other) => place(one) - place(other));
  return mocks ? context.factory.updateSourceFile(source, sorted) : source;
};

function transpile(text, fileName) {
  const compilerOptions = {
    ...options,
    module: ts.ModuleKind.CommonJS,
    moduleResolution: undefined,
    verbatimModuleSyntax: false,
    sourceMap: false,
    inlineSourceMap: true,
  };
  // The compiler keeps the imports of a file whose suffix says that it is a module.
  fileName = fileName.replace(/\.m([jt]s)$/, '.$1');
  return ts.transpileModule(text, { compilerOptions, fileName, transformers: { before: [hoistMocks] } }).outputText;
}

// The aliases under `paths` in tsconfig.json, in the form of jest's moduleNameMapper.
function aliases() {
  const base = options.baseUrl ?? options.pathsBasePath ?? ROOT;
  const entries = Object.entries(options.paths ?? {}).map(([alias, targets]) => [
    `^${alias.replace(/[$^.+?()[\]{}|\\]/g, '\\$&').replace('*', '(.*?)(?:\\.js)?')}$`,
    targets.map((target) => path.resolve(base, target).replace('*', () => '$1')),
  ]);
  return Object.fromEntries(entries);
}

async function jestOptions(tests, enable) {
  const { config } = await require('jest-config').readInitialOptions();
  ['preset', 'projects', 'testMatch', 'collectCoverage', 'extensionsToTreatAsEsm'].forEach((key) => delete config[key]);
  const ours = {
    rootDir: ROOT,
    moduleFileExtensions: ['ts', 'tsx', 'mts', 'cts', 'js', 'mjs', 'cjs', 'jsx', 'json', 'node'],
    // An import of "./a.js" means a.ts, where there is one.
    moduleNameMapper: {
      ...config.moduleNameMapper,
      ...aliases(),
      '^(\\.\\.?/.+)\\.([cm]?)js$': ['$1.$2js', '$1.$2ts', '$1.tsx'],
    },
    testEnvironmentOptions: { enable },
    testPathIgnorePatterns: [],
    testRegex: tests.map((test) => `^${test.replace(/[$^.*+?()[\]{}|\\]/g, '\\$&')}$`),
    transform: { '\\.[cm]?[jt]sx?$': __filename },
    transformIgnorePatterns: [],
  };
  // Jest lays a configuration that is given as JSON over its other options.
  ['cacheDirectory', 'haste', 'resolver', 'testEnvironment'].forEach((key) => delete config[key]);
  return { config: JSON.stringify({ verbose: true, ...config, ...ours }) };
}

// This module is also jest's transformer. Of a library, only a file that is an ES module needs any change.
const needsNoChange = (text, name) => name.includes('/node_modules/') && !/^(import|export)\b/m.test(text);
module.exports = {
  configErrors,
  jestOptions,
  typeErrors,
  process: (text, name) => ({ code: needsNoChange(text, name) ? text : transpile(text, name) }),
};
