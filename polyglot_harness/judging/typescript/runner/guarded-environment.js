// Switches on the tests that are to run, and keeps a solution from replacing `test`, `expect` and their kin.
'use strict';

const Environment = require('./environment');

module.exports = class GuardedEnvironment extends Environment {
  constructor(config, context) {
    super(config, context);
    this.enable = config.projectConfig.testEnvironmentOptions.enable;
  }

  handleTestEvent(event, state) {
    if (event.name === 'setup') {
      this.guard(event.runtimeGlobals);
    }
    return super.handleTestEvent(event, state);
  }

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
