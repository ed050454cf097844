// What jobs have done, and the gates that pace them. Both are files, so they outlive the replicas and Redis.
import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';

export interface Entry {
  /**
   * An effect has `began` and `ended` at its own first and last line, and is `kept` when `ctx.once` returns its value, which
   * it does in each run.
   */
  event: 'ran' | 'began' | 'ended' | 'kept' | 'answered' | 'aborted' | 'left';
  tag: string;
  /** Of the effect or question. */
  key?: string;
  value?: string;
  replica: number;
  pid: number;
  at: number;
}

export class Trail {
  readonly #entries: Entry[] = [];
  #read = 0;

  /** Its files have names that begin with `path`. */
  constructor(private readonly path: string) {
    appendFileSync(`${path}.trail`, '');
  }

  write(entry: Entry) {
    appendFileSync(`${this.path}.trail`, `${JSON.stringify(entry)}\n`);
  }

  /** The entries that have these members, in the order in which they were written. */
  find(wanted: Partial<Entry> = {}): Entry[] {
    const bytes = readFileSync(`${this.path}.trail`);
    const end = bytes.lastIndexOf('\n') + 1;
    for (const line of bytes.toString('utf8', this.#read, end).split('\n').slice(0, -1))
      this.#entries.push(JSON.parse(line));
    this.#read = end;
    const members = Object.entries(wanted);
    return this.#entries.filter((entry) => members.every(([name, value]) => entry[name] === value));
  }

  open(gate: string) {
    writeFileSync(`${this.path}.${gate}`, '');
  }

  isOpen(gate: string) {
    return existsSync(`${this.path}.${gate}`);
  }
}
