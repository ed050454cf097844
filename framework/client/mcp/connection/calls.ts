// The calls that an upstream may be running, and which of them a question or a log belongs to.
import { ownerOf } from '../../../auth/authenticator.ts';
import { member } from '../../../schema/references.ts';
import type { Request } from '../../../transport/mcp/messages.ts';
import { META } from '../../../transport/mcp/revisions.ts';
import type { ConnectionSetup, UpstreamRequest } from '../connection.ts';

/** How long an upstream is taken to go on with a cancelled call that it neither answers nor reports progress of. */
const LINGERING = 600_000;
const MAX_CANCELLED = 1000;
/** How long after a call's result its logs are still expected. */
const TRAILING = 250;

/** What a backend's connections have shown. It outlasts them. */
interface History {
  /** The tools and prompts that have asked outside their own stream. */
  readonly askers: Set<string>;
  replacements: number;
  /** Until then, it is taken to go on logging for calls that have ended. */
  logsLateUntil: number;
}
const histories = new WeakMap<object, History>();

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

/** Why a message cannot be given to any call: none runs, several clients' do, or another's cancelled one may. */
export type Doubt = 'none' | 'several' | 'cancelled';

/** Whether the upstream says whose it is, by its stream or its task. */
export const isAddressed = (message: Request, within: number | undefined): boolean =>
  within !== undefined || typeof taskOf(message) === 'string';

const taskOf = ({ meta }: Request): unknown => member(meta?.[META.relatedTask], 'taskId');

export class Calls {
  /** By each of its `ids`. */
  readonly #running = new Map<number, Flight>();
  /** Oldest first. */
  readonly #cancelled = new Map<number, { client: Flight['client']; until: number }>();
  /** Until then, a cancelled call for which there was no room may be running. */
  #overflowUntil = 0;
  #lastId = 0;
  /** Whose call ended last. `id` is `#lastId` at that time, and `other` at the last end of any other client's call. */
  readonly #lastEnd = { client: undefined as Flight['client'] | undefined, id: 0, other: 0, time: -Infinity };
  /** The caller of the latest call, and when another's had last ended before it came. */
  #turn: { of: string; after: number } | undefined;
  /** If so, a cancelled or ended call leaves no doubt, since it is that same caller's. */
  readonly #isOneCallers: boolean;
  readonly history: History;

  constructor({ owner, config }: ConnectionSetup) {
    this.#isOneCallers = owner !== undefined;
    this.history = histories.get(config) ?? { askers: new Set(), replacements: 0, logsLateUntil: 0 };
    histories.set(config, this.history);
  }

  add(id: number, flight: Flight): void {
    flight.ids.push((this.#lastId = id));
    this.#running.set(id, flight);
    const of = ownerOf(flight.request.call?.caller);
    if (!this.#turn || this.#turn.of !== of) this.#turn = { of, after: this.#lastEnd.time };
  }

  get(id: unknown): Flight | undefined {
    return this.#running.get(id as number);
  }

  remove({ ids, client }: Flight): void {
    if (!this.#running.has(ids[0]!)) return;
    const end = this.#lastEnd;
    if (client !== end.client) end.other = end.id;
    end.client = client;
    end.id = this.#lastId;
    end.time = performance.now();
    for (const id of ids) this.#running.delete(id);
  }

  /** Nobody waits for it, but the upstream may not have stopped. */
  linger(id: number, { client }: Pick<Flight, 'client'>): void {
    if (this.#isOneCallers) return;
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

  /** An answer ends a cancelled call, or names a running one's task, of which the very next message may speak. */
  answered(id: number, result: unknown): void {
    this.#cancelled.delete(id);
    const flight = this.get(id);
    const taskId = member(member(result, 'task'), 'taskId');
    if (flight && typeof taskId === 'string') flight.taskId ??= taskId;
  }

  /** A log has come while nothing was asked of the upstream. */
  loggedUnasked(): void {
    if (this.#lastId > 0 && this.#cancelled.size === 0)
      this.history.logsLateUntil = performance.now() + LINGERING;
  }

  /** A log may trail its call's result, by the upstream's doing or on the GET stream, so it may be an ended call's. */
  mayHearAnother({ client, ids }: Flight): boolean {
    const end = this.#lastEnd;
    const ended = client === end.client ? end.other : end.id;
    if (this.#isOneCallers || ended === 0) return false;
    return (
      ended >= ids[0]! ||
      performance.now() < Math.max(this.#turn!.after + TRAILING, this.history.logsLateUntil)
    );
  }

  /** The calls that `message` may belong to, oldest first. All are one client's. */
  ownersOf(message: Request, within: number | undefined): Flight[] | Doubt {
    if (!isAddressed(message, within)) return this.#ofOneClient();
    const taskId = taskOf(message);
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
