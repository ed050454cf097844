import type { ClientInfo } from '../../call/context.ts';
import { keepWhole, MAX_NAME } from './kept-text.ts';

const MAX_CLIENTS = 50;

interface SeenClient {
  readonly name: string | undefined;
  readonly version: string | undefined;
  readonly revision: string;
  readonly transport: string | undefined;
  calls: number;
  failed: number;
  lastSeen: number;
}

/** The MCP clients seen most recently. Clients name themselves, so the table has a bound. */
export class Clients {
  /** Most recent first, which keeps the search short for those that call most. */
  readonly seen: SeenClient[] = [];

  add(client: ClientInfo, transport: string | undefined, time: number, failed: boolean): void {
    const { seen } = this;
    const { revision } = client;
    const name = keepWhole(client.name, MAX_NAME);
    const version = keepWhole(client.version, MAX_NAME);
    const index = seen.findIndex(
      (other) =>
        other.name === name &&
        other.version === version &&
        other.revision === revision &&
        other.transport === transport,
    );
    const entry = seen[index] ?? { name, version, revision, transport, calls: 0, failed: 0, lastSeen: 0 };
    for (let i = index < 0 ? Math.min(seen.length, MAX_CLIENTS - 1) : index; i > 0; i--)
      seen[i] = seen[i - 1]!;
    seen[0] = entry;
    entry.calls++;
    if (failed) entry.failed++;
    entry.lastSeen = time;
  }
}
