from polyglot_harness.exercises.roles import matcher as matcher
