// A task's questions and effects: each is taken from the journal if an earlier run has left it there.
import type { AskOptions } from '../../call/context.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { Timer } from '../../runtime/timers.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { recordOf, valueOf } from '../asking/effects.ts';
import { answerIn, QuestionKeys } from '../asking/keys.ts';
import { markedIn } from '../asking/parking/outcome.ts';
import { refused, unanswered, type Question } from '../asking/questions.ts';
import type { Operation } from '../operation.ts';
import type { Journal, Lease, OpenQuestion } from './task.ts';

/** Answers to one question that do not fit. Each stays in the record. */
const MAX_TRIES = 10;

// The journal's effects also hold what the answers alone do not say of a question.
const effectKey = (key: string): string => `once:${key}`;
const digestKey = (key: string): string => `put:${key}`;
const lapsedKey = (key: string): string => `lapsed:${key}`;

const jsonOf = (key: string, value: unknown): string => recordOf(key, value)['result']!;

export class Replay {
  readonly #keys = new QuestionKeys();
  /** Effects that began before the call was a task, and have not ended. */
  readonly #running = new Map<string, Promise<string>>();
  /** The questions that were open when this run began, and that it has not come to. */
  #leftOpen: Map<string, OpenQuestion> | undefined;

  constructor(
    private readonly operation: Operation,
    /** Undefined for a task that never runs again. */
    readonly journal: Journal | undefined,
    /** Says why a question is put again. With no text, takes that back. */
    private readonly remark: (text?: string) => void,
  ) {}

  /** Before the call is a task: the same question, whose answer goes in the journal once it is accepted. */
  noted(question: Question, options: AskOptions): Question {
    const { key, digest } = this.#name(question, options);
    const { journal } = this;
    const read: Question['read'] = async (result) => {
      const given = question.isRelayed ? result : structuredClone(result);
      const reading = await question.read(result);
      if (reading.problem !== undefined) return reading;
      journal!.answers.set(key, given);
      journal!.effects.set(digestKey(key), JSON.stringify(digest));
      return reading;
    };
    return journal ? { ...question, read } : question;
  }

  /** Before the call is a task: puts the result of an effect in the journal. */
  async noteEffect(key: string, running: Promise<unknown>): Promise<unknown> {
    if (!this.journal) return running;
    const json = running.then((value) => jsonOf(key, value));
    this.#running.set(key, json);
    try {
      this.journal.effects.set(effectKey(key), await json);
      return await running;
    } finally {
      this.#running.delete(key);
    }
  }

  /** The journal for a new record. `keepUnder` must follow, for the effects that it lacks. */
  snapshot(): { journal: Journal; keepUnder(lease: Lease): void } {
    const { answers, effects } = this.journal!;
    const running = [...this.#running];
    return {
      journal: { answers: new Map(answers), effects: new Map(effects) },
      keepUnder(lease) {
        for (const [key, json] of running) lease.effect(effectKey(key), () => json).catch(() => undefined);
      },
    };
  }

  async once(lease: Lease, key: string, effect: () => Promise<unknown>): Promise<unknown> {
    const { call } = this.operation;
    const effects = this.journal?.effects;
    if (!effects) return effect();
    const kept = effects.get(effectKey(key));
    if (kept !== undefined) return valueOf(kept);
    if (effects.delete(effectKey(key)))
      call.logger.warn('an effect of once() was cut off with its replica, and runs again', { key });
    return valueOf(await lease.effect(effectKey(key), async () => jsonOf(key, await effect())));
  }

  async ask(
    lease: Lease,
    question: Question,
    options: AskOptions,
    withdrawn?: AbortSignal,
  ): Promise<unknown> {
    const { call, config, request } = this.operation;
    const { key: first, digest } = this.#name(question, options);
    // A restart would not have an answer that came unasked.
    const early = options.plain && !this.journal && answerIn(request.params['inputResponses'], first);
    const unasked = early && (await question.read(structuredClone(early)));
    if (unasked && unasked.problem === undefined) return unasked.value;
    if (call.aborted) throw call.aborted;
    withdrawn?.throwIfAborted();

    const stop = new AbortController();
    const lapsed = unanswered(config.ask_timeout);
    const timer = new Timer(config.ask_timeout, () => stop.abort(lapsed));
    const onAbort = (): void => stop.abort(call.aborted ?? withdrawn!.reason);
    const stopListening = call.onAbort(onAbort);
    withdrawn?.addEventListener('abort', onAbort);
    const { method, params } = question;
    const open = { method, params, marked: markedIn(call, () => JSON.stringify(params)) };
    let [key, tries] = [first, 1];
    try {
      for (let next = 2; ; key = `${first}~${next++}`) {
        if (!(await this.#claim(lease, key, digest, options))) continue;
        if (this.journal?.effects.has(lapsedKey(key))) throw unanswered(config.ask_timeout);
        if (!this.journal?.answers.has(key)) this.#aboutToPut(lease, key);
        const given: Params =
          this.journal?.answers.get(key) ?? (await call.pauseDeadline(lease.ask(key, open, stop.signal)));
        // A 2025 client may answer with an error.
        if (Object.keys(given).join() === 'error') throw refused(question, given['error']);
        // A copy would forget which strings were wide numbers.
        const reading = await question.read(question.isRelayed ? given : structuredClone(given));
        if (reading.problem === undefined) return reading.value;
        const problem = `The client's answer to ${method} is not valid: ${reading.problem}`;
        if (tries++ === MAX_TRIES) throw frameworkError(Code.Validation, problem);
        this.remark(problem);
      }
    } catch (error) {
      // The method may go on without the answer, and its next run must go the same way.
      if (this.journal && stop.signal.reason === lapsed)
        await lease.effect(lapsedKey(key), async () => 'true');
      throw stop.signal.reason ?? error;
    } finally {
      if (tries > 1) this.remark();
      timer.cancel();
      stopListening();
      withdrawn?.removeEventListener('abort', onAbort);
    }
  }

  /** A question that no earlier run has put shows that this one goes another way, and will not need what they left open. */
  #aboutToPut(lease: Lease, key: string): void {
    const left = (this.#leftOpen ??= new Map(Object.entries(lease.task.questions)));
    if (left.delete(key) || left.size === 0) return;
    // Waiting a turn spares those that are awaited together with it.
    setImmediate(() => {
      for (const [stale, question] of left) {
        const stop = new AbortController();
        lease.ask(stale, question, stop.signal).catch(() => undefined);
        stop.abort();
      }
      left.clear();
    });
  }

  #name(question: Question, options: AskOptions): { key: string; digest: string } {
    // That id is new each time, and the question is the same.
    return this.#keys.name(
      { ...question, params: { ...question.params, elicitationId: undefined } },
      options,
    );
  }

  /** False if an earlier run has put another question under the key. A key that is not the method's own holds the digest. */
  async #claim(lease: Lease, key: string, digest: string, options: AskOptions): Promise<boolean> {
    if (!this.journal || options.key === undefined) return true;
    const own = JSON.stringify(digest);
    return (
      own ===
      (this.journal.effects.get(digestKey(key)) ?? (await lease.effect(digestKey(key), async () => own)))
    );
  }
}
