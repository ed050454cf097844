// What replicas tell each other of how a service's clashes were settled, so that one which starts later agrees.
// Without the store, each goes by what it has seen.
import { withTimeout } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';

// A service's record, in format version 1:
//   v     "1"
//   json  a list of outcomes
const LIMITS = { ttl: 30 * 86_400_000, max: 1000 };
const TIME_TO_READ = 1000;

/** Undefined if the store does not answer, or has a record of another version. Nothing may then be written. */
export async function readRecord<T>({ store, name }: HostedService, table: string): Promise<T[] | undefined> {
  try {
    const record = await withTimeout(TIME_TO_READ, store.table(table, LIMITS).get(name));
    if (record === undefined) return [];
    return record['v'] === '1' ? [...(JSON.parse(record['json']!) as T[])] : undefined;
  } catch {
    return undefined;
  }
}

/** It never rejects. */
export async function writeRecord(
  { store, name }: HostedService,
  table: string,
  outcomes: unknown[],
): Promise<void> {
  const fields = { v: '1', json: JSON.stringify(outcomes) };
  try {
    const records = store.table(table, LIMITS);
    if (await records.create(name, fields)) await records.update(name, fields);
  } catch {
    // The next change of a list writes it again.
  }
}
