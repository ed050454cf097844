import { problemsOf, type Problem } from '../errors/startup-error.ts';

/** The steps of a server's life, in order. Plugins, protocols and sources each have those that they need. */
export interface Lifecycle {
  /** Checks settings and builds tables, and opens nothing. `berth check` goes no further. */
  prepare?(): void | Promise<void>;
  /** Opens connections and starts timers. No service listens yet. */
  start?(): void | Promise<void>;
  /** Every service listens. Over stdio, this and `leave` are skipped. */
  serving?(): void | Promise<void>;
  /** A reload has been applied: `config` has the new values. It is not waited for, and cannot undo the reload. */
  reloaded?(): void | Promise<void>;
  /** The server is going to stop, and still answers: steer clients away. */
  leave?: (() => void) | (() => Promise<void>);
  /** Take no more work, and end long-lived streams. Running calls go on. It may be called more than once. */
  drain?(): void | Promise<void>;
  /** The calls have been answered. Release everything. It is called even if `start` never was. */
  close?(): void | Promise<void>;
}

export type StartStep = 'prepare' | 'start' | 'serving';
export type StopStep = 'leave' | 'drain' | 'close';

/** Something that starts and stops with the server. */
export interface Part {
  /** Names it in the log. */
  readonly name: string;
  readonly lifecycle: Lifecycle;
  /** Names what has yet to end, if it is late to stop. */
  waitingFor?(): string[];
  /** Points a failed step at the key of the file that most likely causes it. */
  blame(error: unknown, step: StartStep): Problem;
}

export async function runStep({ lifecycle }: Part, step: keyof Lifecycle): Promise<void> {
  if (typeof lifecycle[step] === 'function') await lifecycle[step]();
}

/** Runs one step of each part in turn, while `goOn` holds, and adds their failures to `problems`. */
export async function advance(
  parts: readonly Part[],
  step: StartStep,
  problems: Problem[],
  goOn = (): boolean => true,
): Promise<void> {
  for (const part of parts) {
    if (!goOn()) return;
    try {
      await runStep(part, step);
    } catch (error) {
      problems.push(...problemsOf(error, () => part.blame(error, step)));
    }
  }
}
