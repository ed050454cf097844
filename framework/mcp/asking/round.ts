import { randomUUID } from 'node:crypto';
import type { AskOptions } from '../../call/context.ts';
import { InputRequired } from '../../call/mcp-calls.ts';
import type { CarriedState } from '../../call/relaying.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Fields } from '../../store/store.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { Effects, recordOf } from './effects.ts';
import { answerIn, QuestionKeys } from './keys.ts';
import type { Question } from './questions.ts';
import { bindingOf, seriesLifetime, type RequestState } from './request-state.ts';

const TIME_TO_SAVE = 5000;

/** The method is abandoned rather than thrown out of, so that no `catch` can take a question for a failure. */
const abandon = (): Promise<never> => new Promise(() => undefined);

/** One run of a method in 2026-07-28: it answers the questions that it can, and gathers the rest for the client. */
export class Round {
  /** The result, once the method has been stopped at a question. */
  inputRequired: InputRequired | undefined;
  /** The `_meta` of that result. */
  meta: object | undefined;

  readonly #questions: Map<string, RequestState['questions'][string]>;
  readonly #effects: Set<string>;
  readonly #id: string;
  readonly #open = new Map<string, { method: string; params: object }>();
  readonly #keys = new QuestionKeys();
  /** Results of effects in a round that came without state. They are stored if it ends in a question. */
  readonly #unsaved = new Map<string, Fields>();
  /** Questions being prepared and effects being run. The round waits for them. */
  #busy = 0;
  /** Those of them that are questions. */
  #asking = 0;
  #suspended = false;
  #carried: CarriedState | undefined;

  constructor(
    private readonly operation: Operation,
    /** What earlier rounds have left, with this round's answers. With it, a request that is sent again recalls its effects. */
    readonly state?: RequestState,
  ) {
    this.#id = state?.id ?? randomUUID();
    this.#questions = new Map(Object.entries(state?.questions ?? {}));
    this.#effects = new Set(state?.effects);
    // Answers are kept at once, since this round may end before the method has come to their questions.
    for (const [key, put] of this.#questions) put.answer ??= this.#given(key);
  }

  /** Checks the state that a request carries, before its method runs. */
  static async resume(operation: Operation): Promise<Round> {
    const { requestState } = operation.request.params;
    if (requestState === undefined || requestState === null) return new Round(operation);
    return new Round(operation, await operation.endpoint.states.open(requestState, bindingOf(operation)));
  }

  /** What the client has brought back for an upstream. */
  get carried(): CarriedState | undefined {
    return this.state?.carried;
  }

  /** Whether it has a question that may end it. */
  get isAsking(): boolean {
    return this.#asking > 0 || this.#open.size > 0;
  }

  /** Ends with an upstream's questions, whose answers are not ours to read or keep. */
  handOver(
    questions: Iterable<[string, Question]>,
    carried: CarriedState,
    meta: object | undefined,
  ): Promise<never> {
    for (const [key, { method, params }] of questions) this.#open.set(key, { method, params });
    this.#carried = carried;
    this.meta = meta;
    this.#suspended = true;
    this.#stopMethod();
    return abandon();
  }

  async ask(pending: Promise<Question>, options: AskOptions): Promise<unknown> {
    this.#asking++;
    const reading = await this.#whileBusy(async () => {
      const question = await pending;
      const { method, params } = question;
      // An answer counts for the very question that was put. If a price in it has changed, it is put again.
      const { key, digest } = this.#keys.name(question, options);
      const put = this.#questions.get(key)?.digest === digest ? this.#questions.get(key) : undefined;
      const answer = put?.answer ?? (options.plain ? this.#given(key) : undefined);
      const read = answer && (await question.read(structuredClone(answer)));
      const accepted = read !== undefined && read.problem === undefined;
      this.#questions.set(key, accepted ? { digest, answer } : { digest });
      if (!accepted) this.#open.set(key, { method, params });
      return accepted ? read : undefined;
    }).finally(() => this.#asking--);
    return reading ? reading.value : abandon();
  }

  once(key: string, effect: () => unknown): Promise<unknown> {
    if (this.#suspended) return abandon();
    return this.#whileBusy(async () => {
      const effects = new Effects(this.operation, this.#id, this.state?.ends);
      if (this.#effects.has(key)) return effects.recall(key);
      const value = await (this.state ? effects.run(key, effect) : effect());
      if (!this.state) this.#unsaved.set(key, recordOf(key, value));
      this.#effects.add(key);
      return value;
    });
  }

  #given(key: string): Params | undefined {
    return answerIn(this.operation.request.params['inputResponses'], key);
  }

  async #whileBusy<T>(work: () => Promise<T>): Promise<T> {
    this.#busy++;
    try {
      return await work();
    } finally {
      this.#busy--;
      // Waiting a turn lets questions that are awaited together join this round.
      if (this.#open.size > 0) setImmediate(() => this.#suspendIfQuiet());
    }
  }

  #suspendIfQuiet(): void {
    const { operation } = this;
    if (this.#busy > 0 || this.#suspended || !operation.inMethod) return;
    this.#suspended = true;
    // Nobody will be asked, but what waits for the method must learn that it has stopped.
    if (operation.call.aborted) return operation.suspend!(Promise.reject(operation.call.aborted));
    operation.endpoint.leakHint.abandoned(operation.call.name!);
    this.#stopMethod();
  }

  #stopMethod(): void {
    const { operation } = this;
    operation.suspend!(this.#result());
    operation.call.abortSignal(
      frameworkError(Code.Cancelled, 'The method will run again when the client has answered.'),
    );
  }

  async #result(): Promise<InputRequired> {
    const { endpoint, config } = this.operation;
    const inputRequests = Object.fromEntries(this.#open);
    const state: RequestState = {
      v: 1,
      id: this.#id,
      ends: this.state?.ends ?? Date.now() + seriesLifetime(config),
      request: this.state?.request ?? bindingOf(this.operation),
      questions: Object.fromEntries(
        [...this.#questions].filter(([key, { answer }]) => answer ?? this.#open.has(key)),
      ),
      effects: [...this.#effects],
      carried: this.#carried,
    };
    const store = async (): Promise<InputRequired> => {
      await Promise.all(
        [...this.#unsaved].map(([key, record]) =>
          new Effects(this.operation, this.#id, state.ends).save(key, record),
        ),
      );
      return (this.inputRequired = new InputRequired(
        inputRequests,
        await endpoint.states.sign(state, config),
      ));
    };
    if (this.#unsaved.size === 0) return store();
    // A status that says to retry would have these effects run again.
    if (await endpoint.writes.retry(store, 0, (waited) => waited < TIME_TO_SAVE)) return this.inputRequired!;
    throw frameworkError(
      Code.System,
      'The shared store is unavailable, so the call cannot ask its question. The steps before it have run.',
    );
  }
}
