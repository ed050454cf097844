import { AsyncResource } from 'node:async_hooks';
import { randomBytes } from 'node:crypto';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import { hasScopes } from '../../auth/refusal.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { StartupError } from '../../errors/startup-error.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Change, Ledger } from '../../store/ledger.ts';
import { shielded } from '../../store/listeners.ts';
import type { Fields, Store, Unsubscribe } from '../../store/store.ts';
import { invalidParams, quoted } from '../../transport/mcp/errors.ts';
import { exactJson, type Params } from '../../transport/mcp/messages.ts';
import { TaskHolder, type RecordAccess } from './holder.ts';
import {
  ANSWER,
  bytesFor,
  checkFormat,
  ended,
  fieldOf,
  FORMAT,
  HEADROOM,
  MAX_BYTES,
  parsed,
  POLLED,
  SUMMARY,
  taskOf,
  withOpen,
  type Head,
  type Open,
  type Report,
  type Runs,
  type TaskFields,
} from './record-format.ts';
import { isFinal, type Outcome, type Task } from './task.ts';

const ID = /^[\w-]{1,64}$/;
const PAGE = 50;
/** A watcher also reads this often, since a writer can stop between its write and its message. */
const WATCH_INTERVAL = 5000;
const WATCH_RETRY = 250;
const NO_ROOM = 'The store has no room for more of this task. Room is made as tasks reach their ttl.';

/** 128 random bits, after the time, so that a list is in the order of creation. The log shortens what has this form. */
export const newTaskId = (): string =>
  `task_${Date.now().toString(16).padStart(12, '0')}${randomBytes(16).toString('hex')}`;

/** A task whose lease has lapsed. */
export interface Lapsed {
  readonly task: Task;
  /** It has `restart`, had started, and had not begun to commit. */
  readonly restartable: boolean;
  readonly committing: boolean;
  /** Its holder let go of it, rather than fell silent. */
  readonly released: boolean;
  /** The run that lapsed, from 1. */
  readonly attempt: number;
  /** The runs that fell silent, this one included. */
  readonly crashes: number;
}

/**
 * A service's tasks, as any replica reads and changes them. Whoever runs one writes through a `TaskHolder`. While the
 * store is away, a method rejects with its 503, and can be called again. Of a client's ids, `find` must come first.
 */
export class TaskRecords {
  #ledger: Ledger | undefined;
  /** The last in line to change each task's questions. */
  readonly #turns = new Map<string, Promise<unknown>>();
  readonly #access: RecordAccess = {
    ledger: async () => (this.#ledger ??= await this.store.ledger!(`tasks:${this.service}`)),
    read: (id, names) => this.#read(id, names),
    write: (id, change, announced) => this.#write(id, change, announced),
    limitsOf: (owner) => bytesFor(owner, this.maxBytes() + HEADROOM),
    inTurn: (id, step) => this.#inTurn(id, step),
  };

  /** Sends nothing to the store. */
  constructor(
    private readonly store: Store,
    private readonly service: string,
    private readonly maxBytes = (): number => 0,
  ) {
    if (typeof store.ledger === 'function') return;
    const message = `${service} has tasks, but the store that a plugin supplies has no "ledger" method to keep them in`;
    const fix = 'Add "ledger" to the store, as the type Store describes, or use plugins.store.redis.';
    throw new StartupError([{ severity: 'error', message, fix }]);
  }

  /** For one run of one task, which begins with `create` or `takeOver`. */
  holder(id: string): TaskHolder {
    return new TaskHolder(id, this.#access);
  }

  /** Undefined also for another caller's task, and for one that needs a scope which the caller lacks. */
  async find(id: unknown, caller: Caller | undefined): Promise<Task | undefined> {
    if (typeof id !== 'string' || !ID.test(id)) return undefined;
    const fields = await this.#fetch(id, POLLED);
    if (fields?.owner !== JSON.stringify(ownerOf(caller))) return undefined;
    checkFormat(fields);
    const task = taskOf(id, fields);
    return hasScopes(caller, task.scopes) ? task : undefined;
  }

  /** Whoever's it is. */
  async read(id: string): Promise<Task | undefined> {
    const fields = await this.#read(id, POLLED);
    return fields && taskOf(id, fields);
  }

  /** Undefined unless it is `completed` or `failed`. */
  async outcome(id: string): Promise<Outcome | undefined> {
    const { outcome, result } = (await this.#read(id, ['outcome', 'result'])) ?? {};
    return result === undefined ? parsed(outcome) : { ...parsed<Outcome>(outcome), result };
  }

  /** The oldest first. A page may be short although another follows. */
  async list(caller: Caller | undefined, cursor?: unknown): Promise<{ tasks: Task[]; nextCursor?: string }> {
    if (cursor !== undefined && !(typeof cursor === 'string' && ID.test(cursor)))
      throw invalidParams('Invalid cursor');
    const ids = await (await this.#access.ledger()).keysOf(ownerOf(caller), cursor ?? '', PAGE + 1);
    const found = await this.#readable(ids.slice(0, PAGE), SUMMARY);
    const tasks = found
      .map(([id, fields]) => taskOf(id, fields))
      .filter((task) => hasScopes(caller, task.scopes));
    return { tasks, ...(ids.length > PAGE && { nextCursor: ids[PAGE - 1]! }) };
  }

  /** Takes the answers to open questions, all or none, and ignores the rest. Returns how many it took. */
  answer(id: string, answers: Params): Promise<number> {
    return this.#inTurn(id, () => this.#answer(id, answers));
  }

  async #answer(id: string, answers: Params): Promise<number> {
    for (;;) {
      const fields = await this.#read(id, ['owner', 'phase', 'turns', 'open', 'answerBytes']);
      const open = parsed<Open[]>(fields?.open, []);
      const taken = open.filter(({ shown }) => Object.hasOwn(answers, shown));
      if (!fields || taken.length === 0) {
        // It may be sent again because the first was cut off between its write and its message.
        if (fields) this.#announce(id);
        return 0;
      }
      const set: Fields = {};
      let bytes = Number(fields.answerBytes ?? 0);
      for (const { key, shown } of taken) {
        const answer = answers[shown];
        if (!isObject(answer)) throw invalidParams(`The answer to ${quoted(shown)} must be an object.`);
        bytes += Buffer.byteLength((set[fieldOf(ANSWER, key)] = exactJson(answer)));
      }
      if (bytes > MAX_BYTES) throw invalidParams(`A task's answers may have ${MAX_BYTES} bytes in all.`);
      const left = open.filter((question) => !taken.includes(question));
      const change = withOpen(fields, left, { ...set, answerBytes: String(bytes) });
      const limits = this.#access.limitsOf(parsed(fields.owner));
      if (await this.#write(id, { ...change, limits })) return taken.length;
    }
  }

  /** Returns the task as it then is, and whether this call ended it. One that is committing goes on. */
  async cancel(id: string, message?: string): Promise<{ task: Task; cancelled: boolean } | undefined> {
    const change = ended({ phase: 'running' });
    const told = message && { report: JSON.stringify({ message } satisfies Report) };
    const cancelled = await this.#write(id, { ...change, set: { ...change.set, ...told } });
    const task = await this.read(id);
    if (!cancelled && task?.status === 'cancelled') this.#announce(id);
    return task && { task, cancelled };
  }

  /**
   * Tells the listener of the task as it is now, and then of later states, of which some may be skipped. The last call
   * has a final task, or undefined once it has expired. It outlives an outage of the store.
   */
  async watch(id: string, listener: (task: Task | undefined) => void): Promise<Unsubscribe> {
    if (!ID.test(id)) throw new TypeError('A task is found before it is watched.');
    let version: number | undefined;
    let timer: NodeJS.Timeout | undefined;
    let [reading, stale, over] = [false, false, false];
    const look = AsyncResource.bind(async (): Promise<void> => {
      stale = reading;
      if (reading || over) return;
      reading = true;
      clearTimeout(timer);
      let wait = WATCH_RETRY;
      try {
        const task = await this.read(id);
        if (over) return;
        over = !task || isFinal(task);
        if (over || task!.version !== version) shielded(() => listener(task));
        version = task?.version;
        if (task) wait = Math.min(WATCH_INTERVAL, Math.max(wait, task.createdAt + task.ttl - Date.now()));
      } catch {}
      reading = false;
      if (stale) void look();
      else if (!over) timer = setTimeout(() => void look(), wait).unref();
    });
    const message = (): void => void look();
    const unsubscribe = await keepListening(
      (gap) => this.store.subscribe(this.#channel(id), { message, gap }),
      look,
    );
    // Reading must not depend on a subscription that could not be made.
    if (version === undefined) message();
    return () => {
      over = true;
      clearTimeout(timer);
      return unsubscribe();
    };
  }

  /** Up to `count` of those that are `wanted`, the earliest first. Those in a newer format are left to newer replicas. */
  async lapsed(count: number, wanted: (lapsed: Lapsed) => boolean = () => true): Promise<Lapsed[]> {
    const ledger = await this.#access.ledger();
    const found = new Map<string, Lapsed>();
    for (let skip = 0; found.size < count; skip += PAGE) {
      const ids = await ledger.lapsed(PAGE, skip);
      for (const [id, fields] of await this.#readable(ids, [...SUMMARY, 'holder', 'runs'])) {
        // It has ended since.
        if (fields.runs === undefined) continue;
        const lapsed = lapsedOf(id, fields);
        if (wanted(lapsed)) found.set(id, lapsed);
      }
      if (ids.length < PAGE) break;
    }
    return [...found.values()].slice(0, count);
  }

  async usage(): Promise<{ records: number; bytes: number }> {
    return (await this.#access.ledger()).usage();
  }

  /** Of changes that are made at once, one succeeds and all others begin again. */
  #inTurn<Value>(id: string, step: () => Promise<Value>): Promise<Value> {
    const done = (this.#turns.get(id) ?? Promise.resolve()).then(step, step);
    this.#turns.set(id, done);
    return done.finally(() => this.#turns.get(id) === done && this.#turns.delete(id));
  }

  #channel(id: string): string {
    return `task:${this.service}:${id}`;
  }

  async #fetch(id: string, names?: readonly string[]): Promise<TaskFields | undefined> {
    return (await (await this.#access.ledger()).get(id, names)) as TaskFields | undefined;
  }

  async #read(id: string, names?: readonly string[]): Promise<TaskFields | undefined> {
    const fields = ID.test(id) ? await this.#fetch(id, names && ['v', ...names]) : undefined;
    if (fields) checkFormat(fields);
    return fields;
  }

  async #readable(ids: string[], names: readonly string[]): Promise<[string, TaskFields][]> {
    const all = await Promise.all(ids.map((id) => this.#fetch(id, names)));
    return all.flatMap((fields, at) => (fields?.v === FORMAT ? [[ids[at]!, fields]] : []));
  }

  async #write(id: string, change: Change, announced = true): Promise<boolean> {
    if (!ID.test(id)) return false;
    const ledger = await this.#access.ledger();
    const made = await ledger.change(id, { ...change, expect: { ...change.expect, v: FORMAT } });
    if (made === 'full') throw frameworkError(Code.Overload, NO_ROOM);
    if (made && announced) this.#announce(id);
    return made;
  }

  #announce(id: string): void {
    shielded(() => this.store.publish(this.#channel(id), ''));
  }
}

function lapsedOf(id: string, fields: TaskFields): Lapsed {
  const runs = parsed<Runs>(fields.runs);
  const [committing, released] = [fields.phase === 'committing', fields.holder === undefined];
  const restartable = parsed<Head>(fields.head).restart && runs.attempt > 0 && !committing;
  const crashes = runs.crashes + (released ? 0 : 1);
  return { task: taskOf(id, fields), restartable, committing, released, attempt: runs.attempt, crashes };
}
