export function slug(title: string): string {
  throw new Error('Not written yet')
}
