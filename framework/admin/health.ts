import { within } from '../runtime/timers.ts';
import { messageOf } from '../errors/rpc-error.ts';

type Phase = 'starting' | 'serving' | 'stopping';

export interface CheckResult {
  name: string;
  /** Whether readiness depends on it. */
  vital: boolean;
  healthy: boolean;
  /** Why it failed, unredacted. */
  reason?: string;
}

interface Check {
  vital: boolean;
  isHealthy(): boolean | Promise<boolean>;
  pending?: Promise<CheckResult> | undefined;
}

const TIME_LIMIT = 1000;

/** A server's named checks, and whether it should be sent traffic. */
export class Health {
  phase: Phase = 'starting';
  readonly #checks = new Map<string, Check>();

  /** `changing` returns the results of checks that come and go with reloads. */
  constructor(private readonly changing: () => CheckResult[]) {}

  add(name: string, isHealthy: Check['isHealthy'], vital = true): void {
    if (this.#checks.has(name)) throw new Error(`A health check is already named "${name}".`);
    this.#checks.set(name, { isHealthy, vital });
  }

  /** Undefined for an unknown name. Probes that overlap share one run, since anyone may send them. */
  run(name: string): Promise<CheckResult> | undefined {
    const check = this.#checks.get(name);
    if (check) return (check.pending ??= attempt(name, check).finally(() => (check.pending = undefined)));
    const result = this.changing().find((each) => each.name === name);
    return result && Promise.resolve(result);
  }

  async runAll(): Promise<CheckResult[]> {
    const results = await Promise.all([...this.#checks.keys()].map((name) => this.run(name)!));
    return [...results, ...this.changing()];
  }

  async ready(): Promise<boolean> {
    return this.phase === 'serving' && this.readyWith(await this.runAll());
  }

  readyWith(results: readonly CheckResult[]): boolean {
    return this.phase === 'serving' && results.every(({ healthy, vital }) => healthy || !vital);
  }
}

async function attempt(name: string, check: Check): Promise<CheckResult> {
  const { vital } = check;
  try {
    const answer = Promise.resolve(check.isHealthy());
    if (await within(TIME_LIMIT, answer)) return { name, vital, healthy: Boolean(await answer) };
    return { name, vital, healthy: false, reason: `No answer within ${TIME_LIMIT} ms.` };
  } catch (error) {
    return { name, vital, healthy: false, reason: messageOf(error) };
  }
}
