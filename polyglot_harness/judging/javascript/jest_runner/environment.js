// Jest's node environment, which also counts the tests left out because of an `.only` elsewhere.
'use strict';

const { TestEnvironment } = require('jest-environment-node');

const askedToSkip = (block) => Boolean(block) && (block.mode === 'skip' || askedToSkip(block.parent));

module.exports = class Environment extends TestEnvironment {
  static deselected = 0;

  async setup() {
    await super.setup();
    // The judge looks for this line, which no solution can take back, to know that jest itself works.
    console.error('Running the tests.');
  }

  handleTestEvent(event) {
    if (event.name === 'test_skip' && !askedToSkip(event.test)) {
      Environment.deselected += 1;
    }
  }
};
