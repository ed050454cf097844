// A task as its parts see it. `records.ts` keeps it, a `Lease` runs it, and both wire forms show it.
import type { IncomingHttpHeaders } from 'node:http';
import type { Caller } from '../../auth/caller.ts';
import type { RelayedProof } from '../../auth/proof.ts';
import type { ClientInfo } from '../../call/context.ts';
import type { Metadata } from '../../codec/metadata.ts';
import type { ListedValues } from '../../redact/marked-values.ts';
import type { Params } from '../../transport/mcp/messages.ts';

/** As 2026-07-28 has them: a tool's error is `completed`. */
export type TaskStatus = 'working' | 'input_required' | 'completed' | 'failed' | 'cancelled';

/** The values of redacted arguments that stand in its text, for the log of the call that reads it. */
interface Marked {
  readonly marked?: ListedValues | undefined;
}

export interface OpenQuestion extends Marked {
  readonly method: string;
  readonly params: object;
}

/** Its `marked` is for `message`. */
export interface Task extends Marked {
  readonly id: string;
  readonly owner: string;
  readonly tool: string;
  /** What its tool needed. Whoever reads, answers or cancels it needs them too. */
  readonly scopes: readonly string[];
  /** The `redact` names of a caller's own tool, which other replicas do not know. */
  readonly redact?: readonly string[] | undefined;
  readonly status: TaskStatus;
  readonly message: string | undefined;
  readonly progress: { progress: number; total?: number | undefined } | undefined;
  /** Whether it completed with a tool's error. */
  readonly isError: boolean;
  /** Milliseconds since the epoch. */
  readonly createdAt: number;
  readonly updatedAt: number;
  readonly ttl: number;
  /** Left empty in lists. */
  readonly questions: Readonly<Record<string, OpenQuestion>>;
  /** Counts up with each change. */
  readonly version: number;
}

export const isFinal = ({ status }: Pick<Task, 'status'>): boolean =>
  status !== 'working' && status !== 'input_required';

/** The status message of progress that came with none. */
export const countOf = ({ progress, total }: NonNullable<Task['progress']>): string =>
  total === undefined ? `${progress}` : `${progress} of ${total}`;

export type Outcome = Marked &
  (
    | {
        /** The JSON of the tool's result as `revision` has it, with no `resultType` and no name of the server. */
        readonly result: string;
        readonly isError: boolean;
        readonly revision: string;
        /** Whether the 2025 revisions have its structured content inside `{ result }`. */
        readonly wraps: boolean;
      }
    | { readonly error: { code: number; message: string; data?: unknown } }
  );

/** All that another replica needs to run the call again. It holds no credentials, and goes when the task ends. */
export interface StoredCall {
  /** The JSON of the request's `params`, with the real tool's name. */
  readonly params: string;
  readonly caller: Caller | undefined;
  /** Who vouched for the caller. */
  readonly proof?: RelayedProof | undefined;
  readonly client: ClientInfo;
  readonly transport?: 'streamable' | 'sse' | 'stdio' | undefined;
  readonly callerService?: string | undefined;
  readonly headers: IncomingHttpHeaders;
  readonly metadata: Metadata | undefined;
  readonly peer: string;
}

/** What a run leaves for the next. */
export interface Journal {
  /** The client's results as they came, by the key of their question. */
  readonly answers: Map<string, Params>;
  /** The JSON of what each finished `ctx.once` returned, by its key. Undefined for one that was begun. */
  readonly effects: Map<string, string | undefined>;
}

export interface NewTask extends Pick<Task, 'id' | 'owner' | 'tool' | 'scopes' | 'redact' | 'ttl'> {
  /** Set if it may run again. */
  readonly restart?: { call: StoredCall; journal: Journal } | undefined;
}

/** Why a run was stopped. After `handed_over` and `lapsed`, the task may go on elsewhere. */
export type Loss = 'cancelled' | 'expired' | 'interrupted' | 'failed' | 'handed_over' | 'lapsed';

/**
 * The right to run a task. Every write waits out an outage of the store, and is refused once the task has ended or has a
 * successor: it then rejects, and `onLost` has been called.
 */
export interface Lease {
  readonly task: Task;
  /** From 1. */
  readonly attempt: number;
  /** The task was cancelled, has expired, is handed over, or may have a successor. Its call must be aborted. */
  onLost(listener: (reason: Error) => void): void;
  /** Set before `onLost` is called, if the cause is known. */
  readonly loss: Loss | undefined;
  /** Writes are coalesced, so it may be called at any rate. */
  report(message: string | undefined, progress?: Task['progress'], marked?: Task['marked']): void;
  /** Resolves with the client's result. A key that is open or answered already is not put again. */
  ask(key: string, question: OpenQuestion, withdrawn: AbortSignal): Promise<Params>;
  /** For `ctx.once`: notes that it began, runs it, and keeps its JSON. A drain waits for it before it hands over. */
  effect(key: string, run: () => Promise<string>): Promise<string>;
  /** Before a transaction commits. From then on the task is neither cancelled nor run again. */
  commit(): Promise<void>;
  /** Never rejects. */
  finish(outcome: Outcome): Promise<void>;
}
