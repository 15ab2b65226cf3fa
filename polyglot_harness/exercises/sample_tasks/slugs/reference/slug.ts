export function slug(title: string): string {
  return (title.toLowerCase().match(/[a-z0-9]+/g) ?? []).join('-')
}
