// babel-jest, except that a spec takes hold of jest's globals before it imports the solution,
// so a solution that replaces `test` or `expect` changes nothing.
'use strict';

const babel = require('babel-jest').createTransformer();

const GLOBALS = 'describe, test, it, expect, beforeAll, beforeEach, afterEach, afterAll';
// On one line, so that the source map still holds. The inner function lets a spec declare these names itself.
const OPENING = `[describe, test, it].forEach(Object.freeze); ((${GLOBALS}) => (() => {`;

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
  process(source, path, options) {
    const { code, map } = withoutStackTraces(() => babel.process(source, path, options));
    return { code: /\.(spec|test)\.js$/.test(path) ? `${OPENING}${code}\n})())(${GLOBALS});` : code, map };
  },
};
