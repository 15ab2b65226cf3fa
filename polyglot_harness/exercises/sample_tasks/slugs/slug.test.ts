import { slug } from './slug'

test('joins words with hyphens', () => expect(slug('Hello, World 2!')).toBe('hello-world-2'))
test('gives nothing for a title with no words', () => expect(slug('?!')).toBe(''))
