// A task's record. Its fields are split so that each write depends on as few as it can: a renewal, a status message or
// an effect is never in the way of an answer, and nothing but the end or a commit is in the way of a cancellation.
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { shortened } from '../../runtime/text.ts';
import type { ByteLimits, Change } from '../../store/ledger.ts';
import type { Fields } from '../../store/store.ts';
import { exactJson, parseExact } from '../../transport/mcp/messages.ts';
import type { OpenQuestion, Outcome, Task } from './task.ts';

/** Every write expects it. Whatever else a later format changes, it keeps `v` and `owner`. */
export const FORMAT = '1';

export const MAX_QUESTIONS = 256;
export const MAX_EFFECTS = 1000;
export const MAX_KEY = 1024;
export const MAX_MESSAGE = 1024;
/** For each of: the open questions, the answers, and the effects. */
export const MAX_BYTES = 4 * 2 ** 20;
/** What running tasks may add to `max_bytes`, in a store that has the room. */
export const HEADROOM = 2 ** 30;

type Phase = 'running' | 'committing' | 'completed' | 'failed' | 'cancelled';

/** Beside these, it has a field for each answer and effect. All but `phase` and the tokens are JSON. */
export interface TaskFields extends Partial<Fields> {
  v: string;
  owner: string;
  /** `Head`, which never changes. */
  head: string;
  phase: Phase;
  updatedAt: string;
  /** Counts the changes of `open`. */
  turns: string;
  /** The token of the run that may write. Absent once it has let go, or the task has ended. */
  holder?: string;
  /** The token of the last writer that let go of it or ended it, by which that one knows its own write. */
  last?: string;
  /** `Runs`. */
  runs?: string;
  /** `Report`. */
  report?: string;
  /** Counts the writes of `report`. */
  reports?: string;
  /** Set while `open` is, which may be large. */
  waiting?: string;
  /** `Open[]`, unless there are none. */
  open?: string;
  /** The keys that clients have been shown. */
  asked?: string;
  answerBytes?: string;
  /** `StoredCall`. */
  call?: string;
  /** `Outcome`, less `result`, which is not encoded twice. */
  outcome?: string;
  result?: string;
}

export type Head = Pick<Task, 'tool' | 'scopes' | 'redact' | 'createdAt' | 'ttl'> & { restart: boolean };
/** `attempt` is 0 until its creator has seen the record. */
export type Runs = { attempt: number; crashes: number };
export type Report = Partial<Pick<Task, 'message' | 'progress' | 'marked' | 'isError'>>;
/** `shown` differs from `key` if a question with that key was withdrawn before. */
export type Open = { key: string; shown: string; question: OpenQuestion };

const KEPT_AT_END = ['v', 'owner', 'head', 'turns', 'reports'];
/** What `taskOf` needs, but for the questions. All are small. */
export const SUMMARY = [...KEPT_AT_END, 'phase', 'updatedAt', 'report', 'waiting'];
export const POLLED = [...SUMMARY, 'open'];

export const ANSWER = 'answer:';
export const EFFECT = 'effect:';
/** As JSON, since a store need not keep a lone surrogate. */
export const fieldOf = (kind: typeof ANSWER | typeof EFFECT, key: string): string =>
  kind + JSON.stringify(key);

export const parsed = <Value>(json: string | undefined, absent?: Value): Value =>
  (json === undefined ? absent : parseExact(json)) as Value;

/** Without `auth`, all callers are one. */
export const bytesFor = (owner: string, maxBytes: number): ByteLimits => ({
  maxBytes,
  maxBytesPerOwner: owner ? maxBytes / 2 : maxBytes,
});

export const now = (): string => String(Date.now());

export function checkFormat({ v }: TaskFields): void {
  if (v === FORMAT) return;
  const message = 'The task was stored by a newer version of this server. Try again shortly.';
  throw frameworkError(Code.System, message, { status: 503, retryAfter: 1000 });
}

export function taskOf(id: string, fields: TaskFields): Task {
  const { tool, scopes, redact, createdAt, ttl } = parsed<Head>(fields.head);
  const { message, marked, progress, isError = false } = parsed<Report>(fields.report, {});
  const open = parsed<Open[]>(fields.open, []);
  const { phase } = fields;
  const final = phase !== 'running' && phase !== 'committing';
  return {
    id,
    owner: parsed(fields.owner),
    tool,
    scopes,
    redact,
    status: final ? phase : fields.waiting ? 'input_required' : 'working',
    message,
    marked,
    progress,
    isError,
    createdAt,
    // Replicas' clocks may differ.
    updatedAt: Math.max(createdAt, Number(fields.updatedAt)),
    ttl,
    questions: Object.fromEntries(open.map(({ shown, question }) => [shown, question])),
    version: Number(fields.turns) + Number(fields.reports ?? 0) + (final ? 1 : 0),
  };
}

/** The write that replaces the open questions, if they are still as in `fields`. */
export function withOpen(fields: TaskFields, open: Open[], more: Partial<Fields>): Change {
  const { phase, turns } = fields;
  const json = open.length > 0 ? exactJson(open) : undefined;
  return {
    expect: { phase, turns },
    set: { ...more, open: json, waiting: json && '1', turns: String(Number(turns) + 1), updatedAt: now() },
  };
}

/** The write that ends a task, and drops its arguments, claims, questions and journal. No outcome means cancelled. */
export function ended(expect: Partial<Fields>, outcome?: Outcome, last?: string): Change {
  const set = { phase: 'cancelled', updatedAt: now(), last, ...(outcome && outcomeFields(outcome)) };
  return { expect, set, keep: KEPT_AT_END, lease: null };
}

function outcomeFields(outcome: Outcome): Partial<TaskFields> {
  if ('result' in outcome) {
    const { result, ...rest } = outcome;
    const report = JSON.stringify({ isError: rest.isError } satisfies Report);
    return { phase: 'completed', report, outcome: JSON.stringify(rest), result };
  }
  const { error, marked } = outcome;
  const message = shortened(error.message, MAX_MESSAGE);
  let json = exactJson(outcome);
  if (Buffer.byteLength(json) > MAX_BYTES) {
    const brief = { code: error.code, message: `${message} (The rest of this error was too large to keep.)` };
    json = JSON.stringify({ error: brief, marked });
  }
  return { phase: 'failed', report: JSON.stringify({ message, marked } satisfies Report), outcome: json };
}
