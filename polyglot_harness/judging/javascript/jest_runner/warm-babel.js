// Transforms one exercise after another with the default preset, as WarmCompiler describes. It runs none of them.
'use strict';

const fs = require('fs');
const { enable } = require('./transform');

const presets = [require.resolve('@exercism/babel-preset-javascript')];
const babel = require('babel-jest').createTransformer({ presets, babelrc: false, configFile: false });
const options = { config: { cwd: process.cwd(), rootDir: process.cwd() } };
Error.stackTraceLimit = 0;

const [requests, replies] = [fs.openSync('../.requests', 'r'), fs.openSync('../.replies', 'w')];
while (fs.readSync(requests, Buffer.alloc(1))) {
  const { solution, tests, allTests } = JSON.parse(fs.readFileSync('../.job', 'utf8'));
  const transformed = [...solution, ...tests].flatMap((name) => {
    const text = fs.readFileSync(name, 'utf8');
    const source = tests.includes(name) ? enable(text, allTests) : text;
    try {
      return [{ name, source, ...babel.process(source, `${process.cwd()}/${name}`, options) }];
    } catch {
      return []; // jest transforms the file itself, and words the error
    }
  });
  fs.writeFileSync('../.built/transformed.json', JSON.stringify(transformed));
  fs.writeFileSync('../.built/output', '');
  fs.writeSync(replies, Buffer.of(0));
}
