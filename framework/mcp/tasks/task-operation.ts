// A `tools/call` that may become a task. It is an ordinary call until then, and afterwards answers into its record.
import { ownerOf } from '../../auth/authenticator.ts';
import type { RunningCall } from '../../call/call.ts';
import type { AskOptions, ClientLogLevel } from '../../call/context.ts';
import type { IncomingRequest } from '../../call/request.ts';
import { Code, errorSummary, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { TaskEntry, TaskOutcome } from '../../log/access-log.ts';
import { textBody } from '../../log/body.ts';
import type { TaskOptions } from '../../method/definition.ts';
import { FailedResult } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { Timer } from '../../runtime/timers.ts';
import { allowedIn, errorMember, invalidParams, McpError } from '../../transport/mcp/errors.ts';
import { exactJson, parseExact, resultText, type Request } from '../../transport/mcp/messages.ts';
import { encode, fail, finish, isToolError, toolError } from '../answer.ts';
import { Effects, valueOf } from '../asking/effects.ts';
import { markedIn } from '../asking/parking/outcome.ts';
import type { Question } from '../asking/questions.ts';
import type { Round } from '../asking/round.ts';
import { callTool, wrapsOutput } from '../methods/tools.ts';
import { Operation, OUTSIDE_METHOD, type Reply } from '../operation.ts';
import type { Session } from '../session.ts';
import { plainHandle } from './plain-tools.ts';
import { newTaskId } from './records.ts';
import { Replay } from './replay.ts';
import { storedCall } from './restart.ts';
import { countOf, type Journal, type Lease, type Outcome, type Task } from './task.ts';
import type { Tasks } from './tasks.ts';
import { formOf, handleOf, refusalOf, type Form } from './wire/form.ts';
import { announce } from './wire/pushes.ts';

/** Before a call of the form `plain` tries again to become a task. It is shorter as the call's timeout nears. */
const PAUSE = { least: 20, most: 1000 };
/** The effect by which a series of rounds makes one task, however often its last round is sent. */
const CREATION = 'mcp-berth/task';
const NOWHERE: Reply = { send: () => false, finish: () => undefined };
const ONCE_RESTARTED =
  'ctx.once cannot run under a transactional filter in a task with restart: a restart would roll back what it wrote, ' +
  'and never write it again. Write without ctx.once, or turn restart off.';

/** A task that another run has left. */
export interface Resumed {
  readonly lease: Lease;
  readonly journal: Journal;
  began(call: RunningCall): void;
  /** Leaves the task for later, if the error may pass. False if the task must end with it. */
  postpone(error: RpcError): boolean;
}

type Parts = ConstructorParameters<typeof Operation>;

/** What tasks change in a `tools/call`. Undefined if nothing. */
export function planOf(
  tasks: Tasks,
  request: Request,
  session: Session | undefined,
  tool: ServedMethod | undefined,
  incoming: IncomingRequest,
  resumed: Resumed | undefined,
): { refusal?: RpcError; operate?(...parts: Parts): TaskOperation } | undefined {
  if (resumed) return { operate: (...parts) => new TaskOperation(parts, tasks, resumed) };
  if (!tool?.allows(incoming.caller)) return undefined;
  const config = tasks.configOf(incoming.generation);
  const refusal = refusalOf(request, session, tool, config);
  if (refusal) return { refusal };
  const form = formOf(request, session, tool, config);
  return form && { operate: (...parts) => new TaskOperation(parts, tasks, form) };
}

export class TaskOperation extends Operation {
  taskId: string | undefined;

  readonly #tasks: Tasks;
  readonly #form: Form | undefined;
  readonly #resumed: Resumed | undefined;
  readonly #options: TaskOptions;
  readonly #replay: Replay;
  #lease: Lease | undefined;
  #arguments: string | undefined;
  /** While the record is being made, and for good once it is. */
  #creation: Promise<void> | undefined;
  /** The questions that the request itself has open. */
  readonly #open = new Set<Promise<unknown>>();
  #reached: 'filters' | 'checks' | 'method' = 'filters';
  #latest: Task['progress'];
  #message: string | undefined;
  #lost: RpcError | undefined;
  #wait: Timer | undefined;

  constructor(parts: Parts, tasks: Tasks, how: Form | Resumed) {
    super(...parts);
    this.#tasks = tasks;
    this.#options = this.#tool?.rules.task ?? {};
    if (typeof how === 'string') this.#form = how;
    else this.#resumed = how;
    const resumed = this.#resumed;
    const mayRestart = resumed !== undefined || this.#options.restart === true;
    this.#replay = new Replay(this, mayRestart, (text) => this.#report(text), resumed?.journal);
    this.call.onEnd(() => this.#wait?.cancel());
    if (!resumed) return;
    resumed.began(this.call);
    // The method counts from its start again, and clients have seen this much.
    this.#latest = resumed.lease.task.progress;
    this.#replay.resume(resumed.lease);
    this.#hold(resumed.lease);
  }

  /** Keeps the arguments for a restart as the filters get them, since they and the method may change them in place. */
  keep(args: unknown): unknown {
    if (this.#options.restart && !this.#resumed && !this.call.refusal) this.#arguments = exactJson([args]);
    return args;
  }

  get #tool(): ServedMethod | undefined {
    return this.call.target as ServedMethod | undefined;
  }

  override get isTask(): boolean {
    return this.#lease !== undefined;
  }

  get mayBeTask(): boolean {
    return this.isTask || this.#wait !== undefined;
  }

  override get wantsProgress(): boolean {
    return true;
  }

  override get logLevel(): ClientLogLevel | undefined {
    return this.isTask ? undefined : super.logLevel;
  }

  override wants(level: ClientLogLevel): boolean {
    return super.wants(level) && !this.isTask;
  }

  /** For the transport, whose client has gone. */
  abort(reason: RpcError): void {
    if (!this.isTask) this.call.abort(reason);
  }

  override invoke(...given: Parameters<Operation['invoke']>): Promise<unknown> {
    if (this.#reached === 'filters') this.#reached = 'checks';
    // The end of the task would stop an effect that is not awaited from beginning.
    return super.invoke(...given).finally(() => this.#replay.effectsBegun);
  }

  /** A last round that is sent again gets its task, whatever the tool's limits or its method would say by now. */
  protected override async resumeRound(): Promise<Round> {
    const round = await super.resumeRound();
    const { state } = round;
    // While the store is away, a round that needs none still runs.
    const made =
      state && (await new Effects(this, state.id, state.ends).peek(CREATION).catch(() => undefined));
    return made ? this.#yieldTo(valueOf(made)) : round;
  }

  async beforeMethod(): Promise<void> {
    const { call } = this;
    if (this.#resumed) call.leaveRequest(this.#tool!.timeout);
    else if (!this.#options.manual) await this.detach();
    if (call.aborted) throw call.aborted;
    this.#reached = 'method';
  }

  async detach(): Promise<void> {
    // A filter may have answered already, and let the method run on.
    if (this.isTask || this.finished) return;
    if (!this.inMethod) throw new TypeError(`ctx.detach ${OUTSIDE_METHOD}`);
    if (this.endpoint.effectScope.isInside(this))
      throw new TypeError('ctx.detach cannot run inside ctx.once.');
    const { wait } = this.#tasks.configOf(this.call.incoming.generation).tools;
    // Such a method counts on its id, or on another replica going on, so it does no work without a record.
    const needsRecord = this.#options.required || this.#options.restart;
    if (this.#form === 'plain' && wait > 0 && !needsRecord) return this.#detachAfter(wait);
    while (this.#open.size > 0) await Promise.allSettled(this.#open);
    await this.#create(true).catch((error: RpcError) => {
      // A status that says to retry would have its effects run again, or fetch the same outcome of a parked round.
      const mayRetry = !this.parked && (!this.call.ranEffects || this.round?.state);
      if (!error.retryAfter || mayRetry) throw error;
      throw frameworkError(Code.Overload, 'No task can be made now. The steps before that point have run.');
    });
  }

  /** Such a client is better served by a result than by an id, so the call stays ordinary for a while. */
  #detachAfter(wait: number): void {
    const { call } = this;
    if (this.#wait || call.ended) return;
    const left = call.deadline === undefined ? Infinity : call.deadline + call.pause - Date.now();
    this.#wait = new Timer(Math.min(wait, Math.max(left / 2, PAUSE.least)), () => void this.#tryToDetach());
  }

  /** The method is running, so without a record it goes on inline. */
  async #tryToDetach(): Promise<void> {
    const { call } = this;
    while (this.#open.size > 0) await Promise.allSettled(this.#open);
    if (!this.inMethod || call.aborted) return;
    try {
      return await this.#create(false);
    } catch (error) {
      if (this.#unwanted) return;
      if (!(error as RpcError).retryAfter)
        return call.logger.warn('a call goes on inline, since it cannot be a task', {
          name: call.name,
          error,
        });
    }
    this.#wait = undefined;
    this.#detachAfter(PAUSE.most);
  }

  /** Makes the record and sends the handle. */
  #create(mayRestart: boolean): Promise<void> {
    return (this.#creation ??= this.#createOnce(mayRestart).catch((error: unknown) => {
      this.#creation = undefined;
      throw error;
    }));
  }

  async #createOnce(mayRestart: boolean): Promise<void> {
    const { round } = this;
    let lease: Lease | undefined;
    const begin = async (): Promise<string> => (lease = await this.#begin(mayRestart)).task.id;
    if (round?.state) await this.#replay.noteRounds(round.state);
    const id = await (round?.state ? round.once(CREATION, begin) : begin());
    if (!lease) return this.#yieldTo(id);
    this.#endIfUnwanted(lease);
    this.#sendHandle(lease.task);
    this.#hold(lease);
  }

  /** Answers with the task that another copy of the request has made, and stops this call. */
  async #yieldTo(id: unknown): Promise<never> {
    const { call } = this;
    const task = await this.#tasks.records.find(id, call.caller);
    if (task) this.#sendHandle(task);
    const reason = task
      ? frameworkError(Code.Cancelled, 'An earlier copy of this request has become the task.')
      : invalidParams('This call became a task, which has expired. Call again without requestState.');
    call.abort(reason);
    throw reason;
  }

  async #begin(mayRestart: boolean): Promise<Lease> {
    const { call } = this;
    const tool = this.#tool!;
    const unwanted = this.#unwanted;
    if (unwanted) throw unwanted;
    const kept = mayRestart && this.#options.restart ? this.#replay.snapshot() : undefined;
    const task = {
      id: newTaskId(),
      owner: ownerOf(call.caller),
      tool: tool.name,
      scopes: tool.rules.scopes,
      // Other replicas know what a declared tool marks.
      redact: this.catalog.toolSources?.found(this.request)?.tool && tool.definition.redact,
      ttl: this.#options.ttl ?? this.#tasks.configOf(call.incoming.generation).ttl,
      restart: kept && {
        call: storedCall(this, tool.name, (parseExact(this.#arguments!) as unknown[])[0]),
        journal: kept.journal,
      },
    };
    const lease = await this.#tasks.begin(task, call);
    this.#endIfUnwanted(lease);
    kept?.keepUnder(lease);
    return lease;
  }

  /** Why its client could no longer be sent a handle. */
  get #unwanted(): RpcError | undefined {
    const answered = this.finished
      ? frameworkError(Code.Cancelled, 'The call has been answered.')
      : undefined;
    return this.call.aborted ?? this.parked?.withdrawn ?? answered;
  }

  /** Nobody would ever learn of the task, so it must neither run nor restart. */
  #endIfUnwanted(lease: Lease): void {
    const unwanted = this.#unwanted;
    if (!unwanted) return;
    void lease.finish({ error: errorMember(unwanted) });
    throw unwanted;
  }

  #sendHandle(task: Task): void {
    const form = this.#form!;
    const handle = form === 'plain' ? plainHandle(task, this) : handleOf(form, task, this);
    const { reply } = this;
    this.reply = NOWHERE;
    reply.finish((this.call.responseText = resultText(this.request.id!, handle)));
    if (form === 'legacy') announce(this, task.id, reply);
  }

  #hold(lease: Lease): void {
    const { call } = this;
    this.#lease = lease;
    this.taskId = lease.task.id;
    call.logAsTask(this.taskId);
    this.endpoint.service.accessLogOf(call.incoming).taskStart(call.requestId, this.#entry);
    if (!this.#resumed) {
      call.leaveRequest(this.#tool!.timeout);
      if (this.#latest) this.#report();
    }
    lease.onLost((reason) => call.abort((this.#lost = reason as RpcError)));
  }

  override progress(progress: number, total?: number, message?: string): void {
    if (!this.isTask) super.progress(progress, total, message);
    const shown = this.#latest?.progress ?? -Infinity;
    // A restart has no message until it draws level with the record.
    const isNew = this.#message === undefined ? progress >= shown : progress > shown;
    if (!Number.isFinite(progress) || !isNew) return;
    if (!Number.isFinite(total)) total = undefined;
    this.#latest = { progress, total };
    this.#message = message?.toString() ?? countOf(this.#latest);
    this.#report();
  }

  /** `remark` stands in place of the method's own message, until the next report. */
  #report(remark?: string): void {
    const text = remark ?? this.#message;
    if (this.call.aborted || !this.#lease) return;
    const marked = markedIn(this.call, () => text ?? '');
    this.#lease.report(text, this.#latest, marked);
  }

  protected override put(
    pending: Promise<Question>,
    options: AskOptions,
    withdrawn?: AbortSignal,
  ): Promise<unknown> {
    const lease = this.#lease;
    if (lease) return pending.then((question) => this.#replay.ask(lease, question, options, withdrawn));
    if (this.#creation) {
      pending.catch(() => undefined);
      return this.#created().then(() => this.put(pending, options, withdrawn));
    }
    const answer = this.#replay
      .noteQuestion(pending, options, (noted) => super.put(noted, options, withdrawn))
      .finally(() => this.#open.delete(answer));
    this.#open.add(answer);
    return answer;
  }

  protected override runEffect(key: string, effect: () => Promise<unknown>): Promise<unknown> {
    if (this.#replay.mayRestart && this.call.isTransactional)
      return Promise.reject(new TypeError(ONCE_RESTARTED));
    if (this.#lease) return this.#replay.once(this.#lease, key, effect);
    if (this.#creation) return this.#created().then(() => this.runEffect(key, effect));
    return this.#replay.noteEffect(key, super.runEffect(key, effect));
  }

  /** Resolves once no record is being made. Throws if the call has been aborted by then. */
  async #created(): Promise<void> {
    await this.#creation?.catch(() => undefined);
    if (this.call.aborted) throw this.call.aborted;
  }

  /** Before a transaction commits: only the run that holds the lease may, and only with a result that can be kept. */
  async verify(value: unknown): Promise<void> {
    await this.#created();
    if (this.#form === 'legacy') await this.#create(false);
    this.#encode(value);
    await this.#lease?.commit();
  }

  async respond(value: unknown): Promise<void> {
    await this.#creation?.catch(() => undefined);
    if (this.#form === 'legacy') await this.#create(false).catch((error: RpcError) => this.#notKept(error));
    const result = this.#encode(value);
    if (this.isTask) await this.#end(this.#completed(result, false));
    else finish(this, resultText(this.request.id!, result));
  }

  async fail(error: RpcError): Promise<void> {
    const { call } = this;
    // An abort is answered at once, and `#endIfUnwanted` sees to the record.
    if (!call.aborted) await this.#creation?.catch(() => undefined);
    const isResult = isToolError(error) && !call.aborted && !isReserved(error);
    if (this.#form === 'legacy' && !this.isTask) {
      // Such a client takes a handle or an error. Requests that are turned away must not fill the store.
      const isKept =
        isResult && (this.#reached === 'method' || (this.#reached === 'checks' && !error.retryAfter));
      if (isKept) await this.#create(false).catch(() => undefined);
      const isCancelled = error === call.aborted && error.code === Code.Cancelled;
      if (!this.isTask && !isCancelled) error = asProtocolError(error);
    }
    if (!this.isTask) return fail(this, callTool, error);
    if (this.#reached !== 'method' && !this.#lost && this.#resumed?.postpone(error)) {
      call.errorType = 'cancelled';
      return this.#log('postponed', '');
    }
    if (isResult) {
      call.errorType = 'tool_error';
      const result = toolError(this, error);
      const refusal = this.#oversized(result);
      return this.#end(this.#completed(refusal ? toolError(this, refusal) : result, true));
    }
    const member = errorMember(allowedIn(this.revision, call.aborted ?? error));
    call.errorType = String(member.code);
    const refusal = this.#oversized(exactJson(member));
    return this.#end({ error: refusal ? { code: member.code, message: refusal.message } : member });
  }

  #notKept(error: RpcError): never {
    if (this.#reached !== 'method' || this.call.aborted) throw error;
    throw new McpError(
      Code.System,
      -32603,
      'The tool has run, but no task could be made to keep its result.',
    );
  }

  #encode(value: unknown): string {
    const result = encode(this, callTool, value);
    const refusal = this.isTask && this.#oversized(result);
    if (refusal) throw refusal;
    return result;
  }

  #oversized(json: string): RpcError | undefined {
    const limit = this.#tasks.configOf(this.call.incoming.generation).max_result_size;
    const size = Buffer.byteLength(json);
    if (size <= limit) return undefined;
    this.endpoint.service.metrics.rejected('max_result_size', this.#tool?.label);
    const message = `The result of ${this.#lease!.task.tool} is ${size} bytes, and a task keeps ${limit} at most.`;
    return frameworkError(Code.Encode, `${message} Ask for less.`);
  }

  #completed(result: string, isError: boolean): Outcome {
    const schema = this.#tool?.listedOutput;
    const wraps = schema !== undefined && wrapsOutput(schema, { ...this.revision, anyOutput: false });
    return { result, isError, revision: this.revision.name, wraps };
  }

  async #end(outcome: Outcome): Promise<void> {
    const { call } = this;
    this.finished = true;
    const text = 'result' in outcome ? outcome.result : exactJson(outcome.error);
    await this.#lease!.finish({ ...outcome, marked: markedIn(call, () => text) });
    if (this.#lost) {
      // The outcome was not kept. A cancellation or a handover is no fault of the server's.
      call.error = this.#lost;
      call.errorType =
        this.#lost.code === Code.Cancelled ? 'cancelled' : String(errorMember(this.#lost).code);
      return this.#log(this.#lease!.loss ?? 'interrupted', '');
    }
    const member = 'result' in outcome ? 'result' : 'error';
    const status = 'error' in outcome ? 'failed' : outcome.isError ? 'tool_error' : 'completed';
    this.#log(status, (call.responseText = `{"${member}":${text}}`));
  }

  #log(outcome: TaskOutcome, text: string): void {
    const { incoming, error, started } = this.call;
    const isFault = outcome !== 'handed_over' && outcome !== 'cancelled';
    this.endpoint.service.accessLogOf(incoming).task(incoming.requestId, textBody(text), {
      ...this.#entry,
      outcome,
      duration: performance.now() - started,
      error: error && isFault ? errorSummary(error) : undefined,
      marked: incoming.marked,
    });
  }

  get #entry(): TaskEntry {
    const { incoming, caller } = this.call;
    const { task, attempt } = this.#lease!;
    return {
      task: task.id,
      tool: task.tool,
      attempt,
      caller: caller?.id,
      realm: caller?.realm,
      tenant: caller?.tenant,
      traceId: incoming.traceId,
    };
  }
}

/** Whether a method has thrown one of JSON-RPC's own codes. */
const isReserved = (error: RpcError): boolean =>
  error.code >= -32768 && error.code <= -32000 && !(error instanceof FailedResult);

function asProtocolError(error: RpcError): RpcError {
  if (!isToolError(error)) return error;
  const { code, message, data } = errorMember(error);
  return new McpError(error.code, code, message, undefined, data);
}
