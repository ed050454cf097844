import { distance } from 'fastest-levenshtein';

/** The known name that `name` is probably a misspelling of. */
export function nearest(name: string, known: Iterable<string>): string | undefined {
  const plain = (text: string): string => text.toLowerCase().replaceAll(/[-_]/g, '');
  let best: string | undefined;
  let limit = Math.min(3, Math.max(1, Math.floor(name.length / 3))) + 1;
  for (const candidate of known) {
    const edits = distance(plain(name), plain(candidate));
    if (edits < limit) [best, limit] = [candidate, edits];
  }
  return best;
}

/** A fix for a name that is not among `known`. */
export function chooseFrom(name: string, known: Iterable<string>): string {
  const names = [...known];
  if (names.length === 0) return 'There are none to choose from.';
  const guess = nearest(name, names);
  const list = `${names.slice(0, 30).join(', ')}${names.length > 30 ? ', …' : ''}`;
  return `${guess === undefined ? '' : `Did you mean "${guess}"? `}Choose from: ${list}.`;
}
