// With warmup.test.ts, this runs much of the compiler and of jest, so that their bytecode is in the code cache.
export type Pair<T> = readonly [T, T]

export class Tally<T extends string | number> {
  private counts = new Map<T, number>()

  add(...items: T[]): this {
    for (const item of items) this.counts.set(item, (this.counts.get(item) ?? 0) + 1)
    return this
  }

  get repeated(): T[] {
    return [...this.counts].filter(([, count]) => count > 1).map(([item]) => item)
  }

  async ends(): Promise<Pair<string>> {
    const names = Array.from(this.counts.keys(), (item) => `${item}`).sort()
    if (names.length === 0) throw new Error('The tally is empty')
    return [names[0], names[names.length - 1]]
  }
}
