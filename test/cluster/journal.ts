import { readFileSync } from 'node:fs';

/** The replica of each line `<event> <tag> <replica>` that has this event and tag. */
export function readJournal(file: string, event: string, tag: string): number[] {
  const start = `${event} ${tag} `;
  const lines = readFileSync(file, 'utf8').split('\n');
  return lines.filter((line) => line.startsWith(start)).map((line) => Number(line.slice(start.length)));
}
