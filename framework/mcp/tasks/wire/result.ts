// `tasks/result` of 2025-11-25, which waits for the end of a task and puts its questions meanwhile. All that it knows is in
// the ids of its events and questions, so any replica can take an answer or go on with the stream.
import { AsyncResource } from 'node:async_hooks';
import { hash, randomBytes } from 'node:crypto';
import type { UpstreamQuestion } from '../../../call/relaying.ts';
import type { IncomingRequest } from '../../../call/request.ts';
import { isObject } from '../../../codec/json.ts';
import { Code, frameworkError, messageOf } from '../../../errors/rpc-error.ts';
import { invalidRequest, McpError } from '../../../transport/mcp/errors.ts';
import {
  isId,
  parseExact,
  requestText,
  type Params,
  type Request,
  type Response,
} from '../../../transport/mcp/messages.ts';
import { canBeAsked } from '../../asking/relayed-question.ts';
import type { Endpoint } from '../../endpoint.ts';
import type { Handler } from '../../methods/handler.ts';
import type { Operation, Reply } from '../../operation.ts';
import type { PostReply } from '../../transports/post-response.ts';
import { isFinal, type OpenQuestion, type Task } from '../task.ts';
import { relatedTo } from './form.ts';
import { follow, hide, outcomeOf, patiently, questionIn, resultIn, unknownTask } from './reading.ts';
import { namedTask } from './requests.ts';

/** The task, the stream, and the digest of the question's key. */
const QUESTION_ID = /^task\.([\w-]{1,64})\.[\w-]{8}\.([\w-]{8})$/;
/** The stream and the event's number. Unless it is the last: the task, the request's id, and the questions still open. */
const EVENT_ID = /^t\.([\w-]{8})\.(\d{1,15})(?:\.([\w-]{1,64})\.([\w-]+)\.((?:[\w-]{8})*))?$/;
/** An event's id comes back in a header. Questions beyond these are put again then. */
const MAX_REMEMBERED = 100;
const TIME_TO_STORE_ANSWER = 10_000;

const digestOf = (key: string): string => hash('sha256', key, 'base64url').slice(0, 8);

interface Position {
  readonly stream: string;
  events: number;
  /** The digests of the open questions that the client has been sent. */
  readonly asked: Set<string>;
}

export class TaskResults {
  readonly handler: Handler;
  readonly #resumed = new WeakMap<Request, Position>();
  /** The ids of questions that were put from here, and that no answer has been seen for. */
  readonly #unanswered = new Set<string>();

  constructor(private readonly endpoint: Endpoint) {
    const { pipeline } = endpoint.service;
    this.handler = {
      only: 'session',
      // A task that a drain waits for may itself wait for an answer.
      get kind() {
        return pipeline.closed ? 'control' : 'long-lived';
      },
      run: (operation, params: Params) => this.#serve(operation, params),
    };
  }

  /** The request that a `Last-Event-ID` goes on with, if it is of such a stream. */
  resumedBy(lastEventId: unknown): Request | 'answered' | undefined {
    const [, stream, events, taskId, encodedId, asked] = EVENT_ID.exec(String(lastEventId)) ?? [];
    if (stream === undefined) return undefined;
    if (taskId === undefined) return 'answered';
    const written = Buffer.from(encodedId!, 'base64url').toString();
    const id = written[0] === 's' ? written.slice(1) : Number(written.slice(1));
    if (!isId(id)) throw invalidRequest('Last-Event-ID is not one that this server gave.');
    const params = { taskId };
    const request: Request = {
      type: 'request',
      id,
      method: 'tasks/result',
      params,
      meta: undefined,
      text: undefined,
    };
    this.#resumed.set(request, { stream, events: Number(events), asked: new Set(asked!.match(/.{8}/g)) });
    return request;
  }

  /** Undefined unless `response` is to a question of a task. Rejects if the store did not take it. */
  takeAnswer(response: Response, { caller }: IncomingRequest): Promise<void> | undefined {
    const [questionId, taskId, digest] = QUESTION_ID.exec(String(response.id)) ?? [];
    if (questionId === undefined) return undefined;
    const { tasks, writes, service } = this.endpoint;
    let answer = isObject(response.result) ? response.result : refusal(response.error);
    let failure: unknown;
    const store = async (): Promise<void> => {
      const task = await tasks!.records.find(taskId, caller);
      const key = Object.keys(task?.questions ?? {}).find((each) => digestOf(each) === digest);
      if (key === undefined) return;
      this.#unanswered.delete(questionId);
      await tasks!.records.answer(task!.id, { [key]: answer });
    };
    // A client sends an answer once, and is not told what became of it. If it is refused, the method gets the reason.
    const attempt = (): Promise<void> =>
      store().catch((error: unknown) => {
        if (error instanceof McpError) answer = refusal({ code: error.jsonRpcCode, message: error.message });
        throw (failure = error);
      });
    return writes
      .retry(attempt, JSON.stringify(answer).length, (waited) => waited < TIME_TO_STORE_ANSWER)
      .then((isStored) => {
        if (isStored) return;
        service.logger.warn("the answer to a task's question was not stored", { error: messageOf(failure) });
        throw failure;
      });
  }

  async #serve(operation: Operation, params: Params): Promise<Params> {
    operation.call.liftDeadline();
    const found = await namedTask(operation, params);
    const task = isFinal(found) ? found : await this.#untilEnd(operation, found);
    if (task === undefined) throw unknownTask(found.id);
    if (task.status === 'cancelled')
      throw new McpError(Code.Cancelled, -32603, task.message ?? 'The task was cancelled.');
    const read = (): ReturnType<typeof outcomeOf> => outcomeOf(operation, task);
    const outcome = await (task === found ? read() : patiently(operation, read));
    if ('result' in outcome) return relatedTo(task.id, resultIn(outcome, operation.revision));
    const { code, message, data } = outcome.error;
    throw new McpError(Code.System, code, message, undefined, data);
  }

  #untilEnd(operation: Operation, { id, version }: Task): Promise<Task | undefined> {
    const { endpoint, call, reply, request } = operation;
    const { pipeline } = endpoint.service;
    const stop = call.aborted ?? (pipeline.closed ? undefined : endpoint.streamRefusal());
    if (stop) throw stop;

    const stream = randomBytes(6).toString('base64url');
    const position = this.#resumed.get(request) ?? { stream, events: 0, asked: new Set() };
    const requestId = Buffer.from(`${typeof request.id === 'string' ? 's' : 'n'}${request.id}`).toString(
      'base64url',
    );
    const eventId = (isLast: boolean): string => {
      const head = `t.${position.stream}.${++position.events}`;
      return isLast
        ? head
        : `${head}.${id}.${requestId}.${[...position.asked].slice(0, MAX_REMEMBERED).join('')}`;
    };
    const drop = (): void => {
      if (!operation.finished) call.abort(frameworkError(Code.Cancelled, 'The stream has closed.'));
    };
    const resumes = (reply as Partial<PostReply>).response?.keepOpen(eventId, drop);
    const send: Reply['send'] = (text, kind) => {
      const { method, params } = (kind === 'progress' ? parseExact(text) : {}) as Partial<Request>;
      return reply.send(method ? requestText(method, relatedTo(id, params!)) : text, kind);
    };
    // Its progress belongs to the task too.
    operation.reply = { ...reply, send };
    if (operation.config.auto_progress) operation.keepProgressing();

    return new Promise((resolve, reject) => {
      const leave = (why: string): void =>
        resumes ? drop() : reject(frameworkError(Code.Overload, `${why} Send tasks/result again.`));
      // The task may be among the calls that the drain waits for.
      const afterDrain = async (): Promise<void> => {
        await pipeline.idle();
        if (call.ended) return;
        endpoint.writes.finishBeforeClosing(new Promise<void>((ended) => call.onEnd(ended)));
        const task = await endpoint.tasks!.wire.readers.find(id, call.caller).catch(() => undefined);
        if (task && isFinal(task)) resolve(task);
        else leave('The server is stopping.');
      };
      let isDraining = false;
      const end = AsyncResource.bind((draining?: boolean): void => {
        if (!draining) leave("The request's token is no longer valid.");
        else if (!isDraining) void afterDrain();
        isDraining ||= draining === true;
      });
      call.onEnd(endpoint.holdStream('call', call.incoming, end));
      const ask = this.#asker(operation, id, position);
      const show = (task: Task): void => {
        hide(operation, task.marked);
        if (task.progress) operation.progress(task.progress.progress, task.progress.total, task.message);
        if (!ask(task.questions))
          reject(
            invalidRequest('The task has a question, so the client must accept text/event-stream.', 406),
          );
      };
      void follow(operation, id, show, version).then((last) => {
        ask({});
        resolve(last);
      });
    });
  }

  /** The function puts the questions that are new and withdraws those that are gone. It returns false if it cannot. */
  #asker(
    operation: Operation,
    id: string,
    { stream, asked }: Position,
  ): (open: Task['questions']) => boolean {
    const { call, reply } = operation;
    const idOf = (digest: string): string => `task.${id}.${stream}.${digest}`;
    for (const digest of asked) this.#unanswered.add(idOf(digest));
    call.onEnd(() => asked.forEach((digest) => this.#unanswered.delete(idOf(digest))));
    return (questions) => {
      if (operation.finished) return true;
      const open = new Map(Object.entries(questions).map(([key, question]) => [digestOf(key), question]));
      for (const digest of asked) {
        if (open.has(digest)) continue;
        asked.delete(digest);
        if (this.#unanswered.delete(idOf(digest)))
          reply.send(requestText('notifications/cancelled', relatedTo(id, { requestId: idOf(digest) })));
      }
      for (const [digest, question] of open) {
        if (asked.has(digest) || !canAnswer(operation, question)) continue;
        asked.add(digest);
        this.#unanswered.add(idOf(digest));
        const { method, params } = questionIn(operation, question, `${id}.${digest}`);
        if (!reply.send(requestText(method, relatedTo(id, params), idOf(digest)))) return false;
      }
      return true;
    };
  }
}

const refusal = (error: unknown): Params => ({
  error: isObject(error) ? error : { code: -32603, message: 'Its answer is not an object.' },
});

/** The task may have been started by another client of this caller. A question that this one lacks is left for that. */
function canAnswer(operation: Operation, question: OpenQuestion): boolean {
  // Without a session, its capabilities are not known.
  return operation.scope === undefined || canBeAsked(question as UpstreamQuestion, operation);
}
