import type { Problem } from '../errors/startup-error.ts';
import type { KeyPath } from './config.ts';

/** Where in the file a value of the configuration was written. Places form a tree beside the values. */
export class Place {
  /** By the keys and indexes of the configuration. `key` has those of the file, which can differ. */
  readonly children = new Map<string | number, Place>();
  /** An error was reported here or below. */
  faulty = false;

  constructor(
    readonly key: string,
    readonly line: number | undefined,
  ) {}

  /** A place below this one, not yet among its children. */
  below(step: string | number, line = this.line): Place {
    if (typeof step === 'number') return new Place(`${this.key}[${step}]`, line);
    const name = JSON.stringify(step.length > 80 ? `${step.slice(0, 80)}…` : step).slice(1, -1);
    return new Place(this.key ? `${this.key}.${name}` : name, line);
  }

  /** A key that was not written gets the line of its nearest parent. */
  at(...path: KeyPath): Place {
    return path.reduce<Place>((place, step) => place.children.get(step) ?? place.below(step), this);
  }

  /** Whether the key was given a value, even a faulty one. */
  has(key: string): boolean {
    return this.children.has(key);
  }
}

export type Report = (place: Place, message: string, fix: string, severity?: Problem['severity']) => void;
