import { randomUUID } from 'node:crypto';
import type { TasksConfig } from '../../config/schema/tasks.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import { shortened } from '../../runtime/text.ts';
import type { ByteLimits, Change, Ledger } from '../../store/ledger.ts';
import type { Fields } from '../../store/store.ts';
import { exactJson, type Params } from '../../transport/mcp/messages.ts';
import {
  ANSWER,
  bytesFor,
  EFFECT,
  ended,
  fieldOf,
  FORMAT,
  MAX_BYTES,
  MAX_EFFECTS,
  MAX_KEY,
  MAX_MESSAGE,
  MAX_QUESTIONS,
  now,
  parsed,
  taskOf,
  withOpen,
  type Head,
  type Open,
  type Report,
  type Runs,
  type TaskFields,
} from './record-format.ts';
import type { Lapsed } from './records.ts';
import type { Journal, NewTask, OpenQuestion, Outcome, StoredCall, Task } from './task.ts';

export interface RecordAccess {
  ledger(): Promise<Ledger>;
  read(id: string, names?: readonly string[]): Promise<TaskFields | undefined>;
  /** Watchers are told of a change that is `announced`, which is the default. */
  write(id: string, change: Change, announced?: boolean): Promise<boolean>;
  /** For a write that may be refused, with `Code.Overload`, when the store is full. */
  limitsOf(owner: string): ByteLimits;
  inTurn<Value>(id: string, step: () => Promise<Value>): Promise<Value>;
}

/** The key of `mcp.tasks` that a new task would pass. `max_bytes_per_caller` is half of `max_bytes`. */
export type Full = (typeof FULL)[keyof typeof FULL];

const FULL = {
  max: 'max',
  maxPerOwner: 'max_per_caller',
  maxBytes: 'max_bytes',
  maxBytesPerOwner: 'max_bytes_per_caller',
} as const;

export interface TakenOver {
  readonly task: Task;
  readonly attempt: number;
  readonly call: StoredCall;
  readonly journal: Journal;
}

/** An outcome or an effect's result of so many characters is kept however full the store is, since its work is done. */
const SMALL = 4096;

const tooMuch = (message: string): RpcError => frameworkError(Code.System, message);

/**
 * The writes of one run. Each returns false, with nothing written, once the task has ended, expired or passed to another
 * run. One that rejects with the store's 503 may have been made: calling it again is safe, and gives the right answer.
 * Any other rejection is a bound that was passed.
 */
export class TaskHolder {
  /** Unlike an attempt's number, it is not given twice when Redis loses its latest writes. */
  readonly #token = randomUUID();
  #owner = '';
  #restart = false;
  #reports = 0;
  /** The bytes of each effect. This run alone writes them. */
  readonly #effects = new Map<string, number>();

  constructor(
    readonly id: string,
    private readonly access: RecordAccess,
  ) {}

  /** Starts attempt 1. */
  async create(
    { owner, tool, scopes, redact, ttl, restart }: Omit<NewTask, 'id'>,
    config: Pick<TasksConfig, 'lease' | 'max' | 'max_per_caller' | 'max_bytes'>,
  ): Promise<Task | Full> {
    const head: Head = { tool, scopes, redact, ttl, createdAt: Date.now(), restart: restart !== undefined };
    const fields: TaskFields = {
      v: FORMAT,
      owner: JSON.stringify(owner),
      head: JSON.stringify(head),
      phase: 'running',
      updatedAt: String(head.createdAt),
      turns: '0',
      holder: this.#token,
      runs: JSON.stringify({ attempt: restart ? 0 : 1, crashes: 0 } satisfies Runs),
    };
    this.#owner = owner;
    if (restart) {
      this.#restart = true;
      fields.call = encodeCall(restart.call);
      for (const [key, answer] of restart.journal.answers) fields[fieldOf(ANSWER, key)] = exactJson(answer);
      for (const [key, json] of restart.journal.effects) Object.assign(fields, this.#effect(key, json));
    }
    const maxPerOwner = owner ? config.max_per_caller : config.max;
    const limits = { max: config.max, maxPerOwner, ...bytesFor(owner, config.max_bytes) };
    const record = { fields: fields as Fields, owner, ttl, lease: config.lease };
    const outcome = await (await this.access.ledger()).create(this.id, record, limits);
    if (outcome === 'created' && !restart) return taskOf(this.id, fields);
    if (outcome !== 'created' && outcome !== 'exists') return FULL[outcome];
    // A record that reaches the store after its caller was told to try again lacks this write, and so never runs.
    const runs = JSON.stringify({ attempt: 1, crashes: 0 } satisfies Runs);
    if (await this.#write({ set: { runs } }, false)) return taskOf(this.id, fields);
    throw frameworkError(Code.System, 'The task could not be started. Try again.');
  }

  /** Undefined if it is not restartable, or is no longer as `lapsed` says. Its open questions stay open. */
  async takeOver(lapsed: Lapsed, lease: number): Promise<TakenOver | undefined> {
    if (!lapsed.restartable) return undefined;
    const attempt = lapsed.attempt + 1;
    const runs = JSON.stringify({ attempt, crashes: lapsed.crashes } satisfies Runs);
    const change = { expect: unchanged(lapsed), ifLapsed: true, set: { holder: this.#token, runs }, lease };
    if (!(await this.access.write(this.id, change)) && !(await this.renew(lease))) return undefined;
    const fields = await this.access.read(this.id);
    if (fields?.holder !== this.#token) return undefined;

    const journal: Journal = { answers: new Map(), effects: new Map() };
    for (const [name, value] of Object.entries(fields as Fields)) {
      if (name.startsWith(ANSWER)) journal.answers.set(parsed(name.slice(ANSWER.length)), parsed(value));
      if (name.startsWith(EFFECT))
        journal.effects.set(parsed(name.slice(EFFECT.length)), value ? value.slice(1) : undefined);
    }
    for (const [key, json] of journal.effects) this.#effects.set(key, Buffer.byteLength(json ?? ''));
    this.#owner = lapsed.task.owner;
    this.#restart = true;
    this.#reports = Number(fields.reports ?? 0);
    return { task: taskOf(this.id, fields), attempt, call: decodeCall(fields.call!), journal };
  }

  /** In place of `takeOver`: fails the task, unless it is no longer as `lapsed` says. */
  abandon(lapsed: Lapsed, error: Extract<Outcome, { error: unknown }>['error']): Promise<boolean> {
    return this.#letGo({ ...ended(unchanged(lapsed), { error }, this.#token), ifLapsed: true });
  }

  /** A lease that has lapsed can be renewed until another replica has acted on that. */
  renew(lease: number): Promise<boolean> {
    return this.#write({ set: {}, lease }, false);
  }

  /** Replaces both. A long message is cut. */
  report(
    message: string | undefined,
    progress?: Task['progress'],
    marked?: Task['marked'],
  ): Promise<boolean> {
    const report: Report = { message: message && shortened(message, MAX_MESSAGE), progress, marked };
    const set = { report: JSON.stringify(report), reports: String(++this.#reports), updatedAt: now() };
    return this.#write({ set });
  }

  /** Opens a question, unless it is open or answered. If its key was withdrawn before, clients see it under a new one. */
  ask(key: string, question: OpenQuestion): Promise<boolean> {
    return this.#changeQuestions(key, (fields, open) => {
      if (fields[fieldOf(ANSWER, key)] !== undefined || open.some((other) => other.key === key)) return;
      const asked = parsed<string[]>(fields.asked, []);
      if (key.length > MAX_KEY) throw tooMuch(`The key of a task's question may have ${MAX_KEY} characters.`);
      if (asked.length >= MAX_QUESTIONS) throw tooMuch(`A task may ask ${MAX_QUESTIONS} questions.`);
      // A lone surrogate would not come back from a client as it is here.
      const sent = key.toWellFormed();
      let shown = sent;
      for (let use = 2; asked.includes(shown); use++) shown = `${sent}-${use}`;
      const more = { asked: JSON.stringify([...asked, shown]) };
      const change = withOpen(fields, [...open, { key, shown, question }], more);
      if (Buffer.byteLength(change.set['open']!) <= MAX_BYTES) return { ...change, limits: this.#limits() };
      throw tooMuch(`A task's open questions may have ${MAX_BYTES} bytes in all.`);
    });
  }

  /** An answer that came first stays. */
  withdraw(key: string): Promise<boolean> {
    return this.#changeQuestions(key, (fields, open) => {
      const left = open.filter((question) => question.key !== key);
      return left.length < open.length ? withOpen(fields, left, {}) : undefined;
    });
  }

  /** The answers that have come for these keys, which are those given to `ask`. */
  async answers(keys: readonly string[]): Promise<Map<string, Params>> {
    const names = keys.map((key) => fieldOf(ANSWER, key));
    const fields = await this.access.read(this.id, names);
    return new Map(
      keys.flatMap((key, at): [string, Params][] =>
        fields?.[names[at]!] ? [[key, parsed<Params>(fields[names[at]!])]] : [],
      ),
    );
  }

  /** Notes that an effect begins or, with `json`, that it has finished. A task with no `restart` keeps neither. */
  async effect(key: string, json?: string): Promise<boolean> {
    const set = this.#restart ? this.#effect(key, json) : {};
    if (json !== undefined) return this.#write({ set, limits: this.#limits(json) }, false);
    return this.#writeIf({ expect: { [fieldOf(EFFECT, key)]: undefined }, set, limits: this.#limits() });
  }

  /** For an effect that failed, and may run again. */
  forgetEffect(key: string): Promise<boolean> {
    this.#effects.delete(key);
    const name = fieldOf(EFFECT, key);
    return this.#writeIf({ expect: { [name]: '' }, set: { [name]: undefined } });
  }

  /** From then on it is neither cancelled, released nor taken over. */
  commit(): Promise<boolean> {
    return this.#write({ set: { phase: 'committing', call: undefined } }, false);
  }

  /** Makes its lease lapse after `delay`, without counting as a crash. False also if it is committing. */
  release(delay = 0): Promise<boolean> {
    const expect = { holder: this.#token, phase: 'running' };
    return this.#letGo({ expect, set: { holder: undefined, last: this.#token }, lease: delay });
  }

  /** Returns whether this outcome is the task's. It rejects with `Code.Overload` if the store has no room for it. */
  finish(outcome: Outcome): Promise<boolean> {
    const change = ended({ holder: this.#token }, outcome, `${this.#token}:end`);
    return this.#letGo({ ...change, limits: this.#limits(change.set['result'] ?? change.set['outcome']) });
  }

  #limits(result?: string): ByteLimits | undefined {
    return (result?.length ?? Infinity) > SMALL ? this.access.limitsOf(this.#owner) : undefined;
  }

  #write(change: Omit<Change, 'expect'> & Partial<Change>, announced?: boolean): Promise<boolean> {
    const expect = { ...change.expect, holder: this.#token };
    return this.access.write(this.id, { ...change, expect }, announced);
  }

  /** For a write that must not undo a later one, if a connection that was given up delivers it late. */
  async #writeIf(change: Change): Promise<boolean> {
    return (await this.#write(change, false)) || this.#write({ set: {} }, false);
  }

  /** A write that finds itself made already is announced again, since the first may not have been. */
  async #letGo(change: Change): Promise<boolean> {
    if (await this.access.write(this.id, change)) return true;
    return this.access.write(this.id, { expect: { last: change.set['last'] }, set: {} });
  }

  #changeQuestions(
    key: string,
    plan: (fields: TaskFields, open: Open[]) => Change | undefined,
  ): Promise<boolean> {
    const names = ['holder', 'phase', 'turns', 'open', 'asked', fieldOf(ANSWER, key)];
    return this.access.inTurn(this.id, async () => {
      for (;;) {
        const fields = await this.access.read(this.id, names);
        if (fields?.holder !== this.#token) return false;
        if (await this.#write(plan(fields, parsed(fields.open, [])) ?? { set: {} })) return true;
      }
    });
  }

  /** The field of an effect: empty once it has begun, and then `=` and its JSON. */
  #effect(key: string, json: string | undefined): Fields {
    if (key.length > MAX_KEY) throw tooMuch(`In a task, a key of ctx.once may have ${MAX_KEY} characters.`);
    if (!this.#effects.has(key) && this.#effects.size >= MAX_EFFECTS)
      throw tooMuch(`A task with "restart" may call ctx.once with ${MAX_EFFECTS} keys.`);
    const bytes = Buffer.byteLength(json ?? '');
    let total = bytes;
    for (const [other, size] of this.#effects) if (other !== key) total += size;
    if (total > MAX_BYTES) throw tooMuch(`A task's results of ctx.once may have ${MAX_BYTES} bytes in all.`);
    this.#effects.set(key, bytes);
    return { [fieldOf(EFFECT, key)]: json === undefined ? '' : `=${json}` };
  }
}

/** What a record has while it is as `lapsed` found it. */
function unchanged({ attempt, crashes, released, committing }: Lapsed): Partial<Fields> {
  const runs: Runs = { attempt, crashes: crashes - (released ? 0 : 1) };
  return {
    phase: committing ? 'committing' : 'running',
    runs: JSON.stringify(runs),
    ...(released && { holder: undefined }),
  };
}

/** Metadata that is not text is kept as `[base64]`. */
const encodeCall = (call: StoredCall): string =>
  exactJson(
    withMetadata(call, (value) =>
      value instanceof Uint8Array ? [Buffer.from(value).toString('base64')] : value,
    ),
  );

const decodeCall = (json: string): StoredCall =>
  withMetadata(parsed(json), (value) =>
    Array.isArray(value) ? Buffer.from(String(value[0]), 'base64') : value,
  );

function withMetadata(call: StoredCall, convert: (value: unknown) => unknown): StoredCall {
  const entries = Object.entries(call.metadata ?? {}).map(([key, value]) => [key, convert(value)]);
  return { ...call, metadata: call.metadata && Object.fromEntries(entries) };
}
