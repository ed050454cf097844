// What replicas tell each other of who lost a clash of URIs, so that one which starts later settles it the same way.
import { createHash } from 'node:crypto';
import { within } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Table } from '../../store/store.ts';

// A service's record, in format version 1:
//   v       "1"
//   losers  the digests of the resources and templates that are served with their upstream's name, joined by spaces
const LIMITS = { ttl: 30 * 86_400_000, max: 1000 };
const TIME_TO_READ = 1000;

const tableOf = ({ store }: HostedService): Table => store.table('upstream-uris', LIMITS);

export const digestOf = (id: string): string =>
  createHash('sha256').update(id).digest('base64url').slice(0, 11);

/** Without the store, a replica goes by what it has seen. */
export async function readLosers(service: HostedService): Promise<Set<string>> {
  let losers: string[] = [];
  const read = async (): Promise<void> => {
    const record = await tableOf(service).get(service.name);
    if (record?.['v'] === '1' && record['losers']) losers = record['losers'].split(' ');
  };
  await within(TIME_TO_READ, read()).catch(() => undefined);
  return new Set(losers);
}

export async function writeLosers(service: HostedService, losers: Iterable<string>): Promise<void> {
  const fields = { v: '1', losers: [...losers].join(' ') };
  const table = tableOf(service);
  if (await table.create(service.name, fields)) await table.update(service.name, fields);
}
