// The calls that an upstream may be running, and which of them a question or a log belongs to.
import { isObject } from '../../../codec/json.ts';
import type { Params, Request } from '../../../transport/mcp/messages.ts';
import { META } from '../../../transport/mcp/revisions.ts';
import type { UpstreamRequest } from '../connection.ts';
import type { JsonRpc } from './json-rpc.ts';

/** How long an upstream is taken to go on with a cancelled call that it neither answers nor reports progress of. */
const LINGERING = 600_000;
const MAX_CANCELLED = 1000;

/** A caller's request, from when it is sent until it ends. */
export interface Flight {
  readonly request: UpstreamRequest;
  /** Equal for two only if they are known to be one client's. It holds on to nothing of the call. */
  readonly client: string | symbol;
  /** Of its requests. The first is its progress token too. */
  readonly ids: number[];
  taskId: string | undefined;
  /** Withdraws each question that is being put to its client. */
  questions: Set<AbortController> | undefined;
}

/** For a call that takes several requests. */
export interface Sender {
  readonly rpc: JsonRpc;
  readonly calls: Calls;
  /** One of them, which is cancelled when the call is abandoned. */
  send(
    id: number,
    flight: Flight,
    method: string,
    params: Params,
    headers?: Record<string, string>,
  ): Promise<Params>;
}

/** Why a message cannot be given to any call: none runs, several clients' do, or another's cancelled one may. */
export type Doubt = 'none' | 'several' | 'cancelled';

export class Calls {
  /** By each of its `ids`. */
  readonly #running = new Map<number, Flight>();
  /** Oldest first. */
  readonly #cancelled = new Map<number, { client: Flight['client']; until: number }>();
  /** Until then, a cancelled call for which there was no room may be running. */
  #overflowUntil = 0;

  /** If `isOneCallers`, a cancelled call leaves no doubt, since it is that same caller's. */
  constructor(private readonly isOneCallers: boolean) {}

  add(id: number, flight: Flight): void {
    flight.ids.push(id);
    this.#running.set(id, flight);
  }

  get(id: unknown): Flight | undefined {
    return this.#running.get(id as number);
  }

  remove({ ids }: Flight): void {
    for (const id of ids) this.#running.delete(id);
  }

  /** Nobody waits for it, but the upstream may not have stopped. */
  linger(id: number, { client }: Pick<Flight, 'client'>): void {
    if (this.isOneCallers) return;
    this.#cancelled.delete(id);
    this.#cancelled.set(id, { client, until: performance.now() + LINGERING });
    if (this.#cancelled.size <= MAX_CANCELLED) return;
    const [oldest, { until }] = this.#cancelled.entries().next().value!;
    this.#cancelled.delete(oldest);
    this.#overflowUntil = until;
  }

  /** A cancelled call has reported progress. */
  stillRuns(id: unknown): void {
    const cancelled = this.#cancelled.get(id as number);
    if (cancelled) this.linger(id as number, cancelled);
  }

  /** A cancelled call has been answered. */
  ended(id: number): void {
    this.#cancelled.delete(id);
  }

  /** The calls that `message` may belong to, oldest first. All are one client's. */
  ownersOf(message: Request, within: number | undefined): Flight[] | Doubt {
    const related = message.meta?.[META.relatedTask];
    const taskId = isObject(related) ? related['taskId'] : undefined;
    if (within === undefined && typeof taskId !== 'string') return this.#ofOneClient();
    const owner = this.get(within) ?? this.running.find((flight) => flight.taskId === (taskId ?? null));
    return owner ? [owner] : 'none';
  }

  /** All running calls, if nothing else may be running but for their client. */
  #ofOneClient(): Flight[] | Doubt {
    const flights: Flight[] = [];
    for (const flight of this.#running.values()) {
      if (flight.client !== (flights[0] ?? flight).client) return 'several';
      flights.push(flight);
    }
    if (flights.length === 0) return 'none';
    return this.lingersBeside(flights[0]!.client) ? 'cancelled' : flights;
  }

  /** Whether a cancelled call of any other client may be running. */
  lingersBeside(own: Flight['client']): boolean {
    if (this.#cancelled.size === 0) return false;
    const now = performance.now();
    for (const [id, { client, until }] of this.#cancelled) {
      if (until <= now) this.#cancelled.delete(id);
      else if (client !== own) return true;
    }
    return now < this.#overflowUntil;
  }

  get running(): Flight[] {
    return [...this.#running.values()];
  }

  isRunning({ ids }: Flight): boolean {
    return this.#running.has(ids[0]!);
  }
}
