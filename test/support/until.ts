import { setTimeout as sleep } from 'node:timers/promises';

/** Gives the first truthy value of `probe`. */
export async function until<T>(probe: () => T | Promise<T>, limit = 15_000): Promise<T> {
  for (const deadline = Date.now() + limit; Date.now() < deadline; await sleep(10)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`This never held: ${probe.toString()}`);
}
