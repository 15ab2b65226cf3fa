// Preparation expects two of these tests to pass, four to fail and one to be skipped.
import { Tally, pairs, refuse } from './warmup';

describe('warm-up', () => {
  let tally;
  beforeEach(() => {
    tally = new Tally().add('b, a');
  });

  test('passes', () => {
    expect([...tally.words()]).toEqual(['a', 'b']);
    expect({ total: tally.total }).toStrictEqual({ total: 2 });
    expect(tally.total).toBeCloseTo(2);
    expect(() => refuse('no')).toThrow(new Error('no'));
  });

  xtest('passes later', async () => {
    await expect(pairs(1, 2)).resolves.toBe('1-2');
  });

  test('throws', () => refuse('no'));
  test('differs in structure', () => expect({ words: ['a'], tally }).toEqual({ words: ['b'] }));
  test('differs in text', () => expect('one\ntwo').toBe('one\nthree'));
  test('does not throw', () => expect(() => {}).toThrow('no'));
  test.skip('is skipped', () => {});
});
