// Jest's node environment, which also counts the tests left out because of an `.only` elsewhere.
'use strict';

const { TestEnvironment } = require('jest-environment-node');

const askedToSkip = (block) => Boolean(block) && (block.mode === 'skip' || askedToSkip(block.parent));

module.exports = class Environment extends TestEnvironment {
  static deselected = 0;

  constructor(config, context) {
    super(config, context);
    this.enable = config.projectConfig.testEnvironmentOptions.enable; // for TypeScript; babel does this for JavaScript
  }

  async setup() {
    await super.setup();
    // The judge looks for this line, which no solution can take back, to know that jest itself works.
    console.error('Running the tests.');
  }

  handleTestEvent(event) {
    if (event.name === 'setup' && this.enable) {
      this.guard(event.runtimeGlobals);
    }
    if (event.name === 'test_skip' && !askedToSkip(event.test)) {
      Environment.deselected += 1;
    }
  }

  // Switches on the tests that are to run, and keeps a solution from replacing `test`, `expect` and their kin.
  guard(globals) {
    for (const name of ['describe', 'it', 'test']) {
      if (this.enable !== 'none') globals[`x${name}`] = globals[name];
      if (this.enable === 'all') globals[name].skip = globals[name];
    }
    [globals.describe, globals.it, globals.test].forEach(Object.freeze);
    for (const [name, value] of Object.entries(globals)) {
      Object.defineProperty(this.global, name, { get: () => value, configurable: false });
    }
  }
};
