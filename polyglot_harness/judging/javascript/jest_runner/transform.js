// babel-jest, except that a spec takes hold of jest's globals before it imports the solution,
// so a solution that replaces `test` or `expect` changes nothing.
'use strict';

const fs = require('fs');

// What the warm babel has done already. Loading babel here would take a third of the run.
const BUILT = '../.built/transformed.json';
const ready = fs.existsSync(BUILT) ? JSON.parse(fs.readFileSync(BUILT, 'utf8')) : [];
let babel;
const transformer = () => (babel ??= require('babel-jest').createTransformer());

const GLOBALS = 'describe, test, it, expect, beforeAll, beforeEach, afterEach, afterAll';
// On one line, so that the source map still holds.
const OPENING = `[describe, test, it].forEach(Object.freeze); ((${GLOBALS}) => {`;
// A spec that declares one of these names itself needs a scope of its own, which shows in stack traces.
const DECLARES_ONE = new RegExp(`^(const|let|class) [^=;]*\\b(${GLOBALS.replaceAll(', ', '|')})\\b`, 'm');

// Babel takes a stack trace for each of its templates, and jest maps every frame: a sixth of a whole run.
function withoutStackTraces(work) {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 0;
  try {
    return work();
  } catch {
    // Jest shows an error's type only when it has a stack.
    Error.stackTraceLimit = limit;
    return work();
  } finally {
    Error.stackTraceLimit = limit;
  }
}

module.exports = {
  // Exercism ships all tests but the first switched off.
  enable: (spec, all) =>
    spec.replace(all ? /\bx(test|it|describe)(?=[(.])|\b(test|it|describe)\.skip\b/g : /\bx(test)(?=\()()/g, '$1$2'),

  process(source, path, options) {
    const { code, map } =
      ready.find((file) => path === `${options.config.cwd}/${file.name}` && source === file.source) ??
      withoutStackTraces(() => transformer().process(source, path, options));
    const body = DECLARES_ONE.test(code) ? `(() => {${code}\n})();` : code;
    return { code: /\.(spec|test)\.js$/.test(path) ? `${OPENING}${body}\n})(${GLOBALS});` : code, map };
  },
};
