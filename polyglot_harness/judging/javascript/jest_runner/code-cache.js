// Most of a jest run goes into finding, reading and compiling the same thousand modules. The first run,
// which is part of preparation, records their paths, sources and V8 bytecode in one file for all later runs.
'use strict';

const fs = require('fs');
const Module = require('module');
const path = require('path');
const v8 = require('v8');
const vm = require('vm');

const FILE = path.join(__dirname, 'code-cache.bin');
const PACKAGES = path.dirname(__dirname) + path.sep;

const recording = !fs.existsSync(FILE);
const cache = recording
  ? { paths: new Map(), sources: new Map(), bytecode: new Map() }
  : v8.deserialize(fs.readFileSync(FILE));
const scripts = new Map();

// Jest compiles the modules that run beside the tests with this class too.
vm.Script = class Script extends vm.Script {
  constructor(source, options) {
    if (!options?.filename?.startsWith(PACKAGES)) {
      super(source, options);
      return;
    }
    // A module may be compiled with two wrappers, node's and jest's.
    const key = `${options.filename}:${source.length}`;
    super(source, { ...options, cachedData: cache.bytecode.get(key) });
    scripts.set(key, this);
  }
};

// Only what one package asks of another, which is the same for every exercise.
function remember(resolver, directory, request, find) {
  if (!directory?.startsWith(PACKAGES)) {
    return find();
  }
  const key = `${resolver}:${directory}:${request}`;
  if (!cache.paths.has(key)) {
    cache.paths.set(key, find());
  }
  return cache.paths.get(key);
}

const resolve = Module._resolveFilename;
Module._resolveFilename = function (request, parent, isMain, options) {
  const find = () => resolve.call(this, request, parent, isMain, options);
  return options ? find() : remember('node', parent?.path, request, find);
};

// This module is also jest's `resolver`.
module.exports = (request, options) =>
  remember('jest', options.basedir, request, () => options.defaultResolver(request, options));

const load = Module._extensions['.js'];
Module._extensions['.js'] = function (module, filename) {
  if (recording && filename.startsWith(PACKAGES)) {
    cache.sources.set(filename, Module.wrap(fs.readFileSync(filename, 'utf8').replace(/^#!/, '//')));
  }
  if (!cache.sources.has(filename)) {
    return load(module, filename);
  }
  const body = new vm.Script(cache.sources.get(filename), { filename }).runInThisContext();
  body.call(module.exports, module.exports, Module.createRequire(filename), module, filename, module.path);
};

if (recording) {
  // At the end, the bytecode includes the functions that V8 compiled on their first call.
  process.on('exit', () => {
    scripts.forEach((script, key) => cache.bytecode.set(key, script.createCachedData()));
    fs.writeFileSync(process.env.RECORD_TO ?? FILE, v8.serialize(cache));
  });
}
