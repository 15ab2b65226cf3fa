// Common syntax, so that the code cache holds the parts of babel that solutions need.
const SEPARATOR = /[\s,]+/gu;

export class Tally extends Map {
  #total = 0;
  static empty = new Tally();

  get total() {
    return this.#total;
  }

  add(text, { weight = 1, ...rest } = {}) {
    for (const word of text?.trim().split(SEPARATOR) ?? []) {
      this.set(word, (this.get(word) || 0) + weight);
      this.#total += weight ** 2;
    }
    return Object.keys(rest).length ? null : this;
  }

  *words() {
    yield* [...this.keys()].sort((a, b) => a.localeCompare(b));
  }
}

export async function pairs(...items) {
  const found = [];
  for (let i = 0; i < items.length; i++) {
    const [left, right] = await Promise.all([items[i], items.at(-1)]);
    if (left !== right && !new Set(found).has(left)) found.push(`${left}-${right}`);
    else continue;
  }
  return found.flat().reduce((all, pair) => all + pair, '');
}

export const refuse = (kind) => {
  switch (typeof kind) {
    case 'string':
      throw new Error(kind);
    default:
      try {
        while (kind) kind = JSON.parse(kind);
      } catch (error) {
        return undefined;
      }
  }
};
