import { describe, expect, it } from '@jest/globals'
import { Tally } from './warmup.ts'

describe('Tally', () => {
  it('passes', async () => {
    expect(new Tally<string>().add('a', 'b', 'a').repeated).toEqual(['a'])
    await expect(new Tally().ends()).rejects.toThrow('empty')
  })

  it('fails, so that the code that reports a failure runs too', () => {
    expect(new Tally<number>().add(1, 1).repeated).toEqual([2])
  })
})
