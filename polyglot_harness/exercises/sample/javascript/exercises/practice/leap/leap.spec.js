import { isLeap } from './leap';

describe('leap', () => {
  test('an odd year is common', () => {
    expect(isLeap(1997)).toBe(false);
  });

  xtest('a fourth year is leap', () => {
    expect(isLeap(1996)).toBe(true);
  });

  xtest('a century is common', () => {
    expect(isLeap(1900)).toBe(false);
  });

  xtest('a fourth century is leap', () => {
    expect(isLeap(2000)).toBe(true);
  });
});
