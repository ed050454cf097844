// A connection after its handshake.
import { AsyncResource } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientLogLevel } from '../../../call/context.ts';
import { isObject } from '../../../codec/json.ts';
import { callerGone, Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import { member } from '../../../schema/references.ts';
import { Timer } from '../../../runtime/timers.ts';
import { quoted } from '../../../transport/mcp/errors.ts';
import { LOG_LEVELS, type Params, type Request } from '../../../transport/mcp/messages.ts';
import { META, TASKS_EXTENSION, type Revision } from '../../../transport/mcp/revisions.ts';
import { NotDelivered, type Transport } from '../channel.ts';
import type { Connection, ConnectionSetup, UpstreamRequest } from '../connection.ts';
import { KINDS, MAX_QUESTIONS, type Party } from '../party.ts';
import { URL_REQUIRED } from '../rounds.ts';
import { UpstreamError } from '../upstream.ts';
import { UrlElicitations } from '../url-elicitations.ts';
import { Calls, isAddressed, type Flight } from './calls.ts';
import { Mirroring } from './headers.ts';
import { settles, type JsonRpc } from './json-rpc.ts';
import { paramsOf } from './outgoing.ts';
import { isolationFor, Questions } from './questions.ts';
import { runTask, takesTask } from './task.ts';
import { Watch } from './watch.ts';

const CHANGE = /^notifications\/(?:(?:tools|prompts|resources)\/list_changed|resources\/updated)$/;
const MAX_CHANGES_PER_SECOND = 1000;
/** How long a call waits for the answer to a request that prepares for it. */
const PREPARING = 1000;
/** Some servers ask for roots on a timer after the handshake, such as server-everything at 350 ms. */
const STARTING = 400;
/** How long after a call that may run inline the id of its task is expected. */
const NAMING = 2000;
const ADVICE_INTERVAL = 60_000;
const OWNER = Symbol('owner');

/** How the Python and TypeScript SDKs fail a handler that asks as in 2025. They list no 2025 revision that they speak. */
const CANNOT_ASK = /no back-channel for server-initiated|Server-to-client requests are not available/;
const PIN = 'If the upstream also speaks 2025, set mcp.revision: 2025-11-25 for it in the gateway.';

const ADVICE = {
  revision: 'the upstream asks a question in a way that 2026-07-28 does not have',
  question: "a question of the upstream was refused, since it may be another client's",
  log: "a log message of the upstream was dropped, since it may be another client's",
  roots: "the shared connection is replaced, since the upstream holds one client's roots",
};

/** What the handshake found. */
export interface Greeting {
  readonly revision: Revision;
  readonly capabilities: unknown;
  /** The id of the ping that followed `initialize`. */
  readonly settledBy?: number;
  readonly ignoresPing?: boolean;
}

export class LiveConnection implements Connection {
  readonly transport: Transport;
  readonly revision: Revision;
  readonly capabilities: Params;
  readonly lacksSession: boolean;
  readonly closed: Promise<void>;
  readonly calls: Calls;
  running = 0;

  readonly #scope = new AsyncResource('BerthUpstreamConnection');
  readonly #questions: Questions;
  readonly #watch: Watch;
  /** The request that shows it to be alive. */
  readonly #probe: string;
  readonly #mirroring: Mirroring | undefined;
  #urls: UrlElicitations | undefined;
  readonly #advised = new Map<string, number>();
  #onClosed!: (closing: Promise<void>) => void;
  /** Why it takes no more requests. */
  #ended: string | undefined;
  #check: Timer | undefined;
  /** In 2025, the place in `LOG_LEVELS` of the lowest level that any caller has wanted. */
  #level: number;
  #levelChange: Promise<unknown> | undefined;
  #changes = 0;
  readonly #born = performance.now();
  /** Whether it may still ask for roots as part of its start. */
  #isStarting: boolean;
  #start: Promise<void> | undefined;

  constructor(
    private readonly setup: ConnectionSetup,
    readonly rpc: JsonRpc,
    { revision, capabilities, settledBy = 0, ignoresPing }: Greeting,
  ) {
    this.transport = rpc.channel.transport;
    this.revision = revision;
    this.lacksSession = rpc.channel.lacksSession ?? false;
    this.capabilities = isObject(capabilities) ? capabilities : {};
    this.closed = new Promise((resolve) => (this.#onClosed = resolve));
    this.#probe = revision.stateless ? 'server/discover' : ignoresPing ? 'tools/list' : 'ping';
    this.#level = !revision.stateless && this.capabilities['logging'] ? Infinity : 0;
    this.#isStarting = !revision.stateless && setup.config.relay.includes('roots');
    this.calls = new Calls(setup);
    this.#questions = new Questions({
      setup,
      rpc,
      calls: this.calls,
      settledBy,
      doubted: (replace) => {
        this.#advise('question');
        if (replace) this.#end(undefined);
      },
      asking: (party, params) => this.#giveUrl(party, params),
    });
    const toolsChanged = this.#scope.bind(() => this.#changed('notifications/tools/list_changed', {}));
    if (revision.stateless && this.transport !== 'stdio') this.#mirroring = new Mirroring(this, toolsChanged);
    this.#watch = new Watch(setup, rpc, this.capabilities, () => this.#suspect());
    rpc.listener = {
      message: (message, within) => this.#receive(message, within),
      answered: (id, result) => this.calls.answered(id, result),
      cutOff: (id) => {
        const flight = this.calls.get(id);
        if (flight) this.calls.linger(id, flight);
      },
      gap: () => this.#ended ?? setup.gap(),
      lost: (error) => this.#end(error),
    };
  }

  async request(request: UpstreamRequest): Promise<Params> {
    const { party, method } = request;
    const client = party?.identity ?? (this.setup.owner ? OWNER : Symbol());
    const flight: Flight = { request, client, ids: [], taskId: undefined, questions: undefined };
    this.running++;
    try {
      if (this.#isStarting && party?.capabilities['roots'])
        await (this.#start ??= this.#scope.runInAsyncScope(() => this.#outwaitStart()));
      if (party?.logLevel !== undefined && this.#lowerLevel(party.logLevel)) await this.#levelChange;
      if (request.abandoned) throw callerGone();
      // The answer to a ping shows nothing of anyone's roots.
      const mayShowRoots = method !== 'ping';
      if (mayShowRoots) this.#keepRootsFrom(client);
      if (this.#questions.needsReplacement(flight)) this.#end(undefined);
      if (this.#ended !== undefined) throw new NotDelivered(this.#ended);
      const id = this.rpc.nextId();
      const params = paramsOf(request, this.revision, this.setup.config.relay, id);
      let result: Params;
      if (this.#mirroring) result = await this.#mirroring.send(id, flight, params);
      else if (!this.revision.stateless && takesTask(request, this.capabilities))
        result = await runTask(this, id, flight, params);
      else result = await this.send(id, flight, method, params);
      // The server's own lists are shown to everyone, and may be fetched twice.
      if (request.call === undefined && mayShowRoots) this.#keepRootsFrom(client);
      if (result['isError']) this.#couldNotAsk(member((result['content'] as unknown[] | null)?.[0], 'text'));
      if (method === 'tasks/get' && isObject(result['result'])) this.#cleaned(result['result']);
      return this.#cleaned(result, request.asTask);
    } catch (error) {
      this.#learnFrom(error, party);
      if (error instanceof UpstreamError && this.#couldNotAsk(error.message)) error.message += ` ${PIN}`;
      throw error;
    } finally {
      request.onAbandon = undefined;
      this.calls.remove(flight);
      if (flight.questions) for (const question of flight.questions) question.abort();
      if (--this.running === 0 && this.#ended !== undefined) void this.close();
    }
  }

  /** One of a call's requests, which is cancelled when the call is abandoned. */
  send(
    id: number,
    flight: Flight,
    method: string,
    params: Params,
    headers?: Record<string, string>,
  ): Promise<Params> {
    const { request } = flight;
    if (request.abandoned) return Promise.reject(callerGone());
    // The server's own requests hold nothing of any caller's, so they leave no doubt about whose a question is.
    const isCallers = request.call !== undefined;
    if (isCallers) this.calls.add(id, flight);
    const cancel = (): void =>
      this.#scope.runInAsyncScope(() => {
        if (this.rpc.cancel(id) && isCallers) this.calls.linger(id, flight);
        this.calls.remove(flight);
        this.#suspect();
      });
    const result = this.rpc.request(id, method, params, request.call, headers);
    const namedBy = request.asTask && method === 'tools/call' && this.#taskNamedBy(params);
    // Only its answer names the task that is to be cancelled.
    request.onAbandon = namedBy
      ? () => void settles(namedBy - performance.now(), result).then((named) => named || cancel())
      : cancel;
    return result;
  }

  /** When the answer to a call that is sent now should have named its task, if it can have one. */
  #taskNamedBy(params: Params): number | undefined {
    if (!this.revision.stateless)
      return params['task'] ? performance.now() + this.setup.config.connect_timeout : undefined;
    return member(this.capabilities['extensions'], TASKS_EXTENSION) ? performance.now() + NAMING : undefined;
  }

  watch(uris: ReadonlySet<string>): Promise<void> {
    return this.#scope.runInAsyncScope(() => this.#watch.set(uris));
  }

  close(error?: RpcError): Promise<void> {
    this.#ended ??= `The connection to ${this.setup.name} is closed.`;
    this.#scope.runInAsyncScope(() => {
      this.#check?.cancel();
      this.#watch.stop();
      this.#questions.withdrawAll();
      this.#onClosed(this.rpc.close(error));
    });
    return this.closed;
  }

  #keepRootsFrom(client: Flight['client']): void {
    if (!this.#questions.holdsRootsOfOthers(client)) return;
    this.#advise('roots');
    this.#end(undefined);
    throw new NotDelivered(this.#ended!);
  }

  /** Without an error, the upstream is well. */
  #end(error: RpcError | undefined): void {
    if (this.#ended !== undefined) return;
    const { setup } = this;
    this.#ended = error?.message ?? `The connection to ${setup.name} is being replaced.`;
    this.#watch.stop();
    this.#scope.runInAsyncScope(() => {
      if (error) return setup.lost(error);
      this.#questions.replaced(this.closed);
      setup.spent();
    });
    if (this.running === 0) void this.close();
  }

  /** No call of a client that has roots runs until then, so that such a question cannot be taken for that call's. */
  async #outwaitStart(): Promise<void> {
    const left = this.#born + STARTING - performance.now();
    if (left > 0) await sleep(left);
    await settles(PREPARING, this.rpc.brief(this.#probe));
    this.#isStarting = false;
  }

  /** A 2025 upstream has one level for all callers. Returns whether a change of it is under way. */
  #lowerLevel(level: ClientLogLevel): boolean {
    const rank = LOG_LEVELS.indexOf(level);
    if (rank >= 0 && rank < this.#level) {
      this.#level = rank;
      const set = (): Promise<unknown> => settles(PREPARING, this.rpc.brief('logging/setLevel', { level }));
      const change = this.#scope.runInAsyncScope(() => this.#levelChange?.then(set) ?? set());
      this.#levelChange = change;
      void change.then(() => this.#levelChange === change && (this.#levelChange = undefined));
    }
    return this.#levelChange !== undefined;
  }

  /** Asks whether the upstream is there, and still speaks the revision. If not, the connection is lost. */
  #suspect(): void {
    if (this.#check || this.#ended !== undefined) return;
    const { rpc, setup } = this;
    const limit = setup.config.connect_timeout;
    this.#scope.runInAsyncScope(() => {
      const { id, result } = rpc.own(this.#probe);
      const [before, earlier] = [rpc.answered, this.calls.running];
      const judge = (): void => {
        if (rpc.answered > before) return void rpc.cancel(id);
        // A server with one thread may be busy with a call that someone still waits for. Later calls are no excuse.
        if (earlier.some((flight) => this.calls.isRunning(flight)))
          return void (this.#check = new Timer(limit, judge));
        const hung = frameworkError(
          Code.ClientNetwork,
          `${setup.name} has answered nothing for ${limit} ms, and is taken to hang.`,
        );
        this.#end(hung);
        void this.close(hung);
      };
      this.#check = new Timer(limit, judge);
      void result
        .catch((error: unknown) => {
          const code = error instanceof UpstreamError ? error.jsonRpcCode : undefined;
          if (this.revision.stateless ? isRefusal(error) : code === -32022)
            this.#end(new NotDelivered(`${setup.name} no longer speaks ${this.revision.name}.`));
        })
        .then(() => {
          this.#check?.cancel();
          this.#check = undefined;
        });
    });
  }

  #cleaned(result: Params, mayBeTask = false): Params {
    const { resultType, _meta: meta } = result;
    if (resultType !== undefined) {
      if (!this.revision.stateless || resultType === 'complete' || resultType === null)
        delete result['resultType'];
      else if (resultType !== 'input_required' && !(mayBeTask && resultType === 'task'))
        throw frameworkError(
          Code.ClientDecode,
          `${this.setup.name} answered with the unknown resultType ${quoted(resultType)}.`,
        );
    }
    if (meta === undefined) return result;
    if (isObject(meta))
      for (const key of [META.serverInfo, META.relatedTask, META.subscription]) delete meta[key];
    if (!isObject(meta) || Object.keys(meta).length === 0) delete result['_meta'];
    return result;
  }

  #learnFrom(error: unknown, party: Party | undefined): void {
    const { jsonRpcCode: code, data } = error instanceof UpstreamError ? error : { jsonRpcCode: 0, data: 0 };
    const urls = code === URL_REQUIRED ? member(data, 'elicitations') : undefined;
    if (party && Array.isArray(urls))
      for (const url of urls.slice(0, MAX_QUESTIONS)) this.#giveUrl(party, url);
    // The upstream may have been replaced by one of another revision, which knows no session or wants one.
    if (code === -32022 || code === -32000 || code === -32600 || (code === 0 && isRefusal(error)))
      this.#suspect();
  }

  /** The call is not sent again in another revision, since it has run up to its question. */
  #couldNotAsk(failure: unknown): boolean {
    if (!this.revision.stateless || typeof failure !== 'string' || !CANNOT_ASK.test(failure)) return false;
    this.#advise('revision');
    return true;
  }

  #giveUrl(party: Party, params: unknown): void {
    if (member(params, 'elicitationId') !== undefined)
      (this.#urls ??= new UrlElicitations()).given(party, params);
  }

  #receive(message: Request, within: number | undefined): void {
    const { method, params } = message;
    if (message.id !== undefined && this.revision.stateless && KINDS.has(method)) this.#advise('revision');
    if (message.id !== undefined) return this.#questions.take(message, within);
    switch (method) {
      case 'notifications/progress':
        return this.#progress(params);
      case 'notifications/tasks/status':
        return this.#status(params);
      case 'notifications/message':
        return this.#log(message, within);
      case 'notifications/cancelled':
        if (this.revision.stateless) return this.#watch.cancelled(params['requestId']);
        return this.#questions.withdraw(params['requestId']);
      case 'notifications/elicitation/complete':
        return this.#urls?.completed(params);
      case 'notifications/subscriptions/acknowledged':
        return this.#watch.acknowledged(within ?? message.meta?.[META.subscription], params['notifications']);
      default:
        if (CHANGE.test(method)) this.#changed(method, params);
    }
  }

  #progress({ progressToken, progress, total, message }: Params): void {
    const id = typeof progressToken === 'string' ? Number(progressToken) : progressToken;
    const flight = this.calls.get(id);
    if (flight === undefined) return this.calls.stillRuns(id);
    if (typeof progress !== 'number') return;
    const text = typeof message === 'string' ? message : undefined;
    flight.request.party?.progress(progress, typeof total === 'number' ? total : undefined, text);
  }

  #status({ taskId, statusMessage }: Params): void {
    if (typeof taskId === 'string' && typeof statusMessage === 'string')
      this.calls.running.find((flight) => flight.taskId === taskId)?.request.party?.status(statusMessage);
  }

  #log(message: Request, within: number | undefined): void {
    const { level, data, logger } = message.params;
    const rank = LOG_LEVELS.indexOf(level as ClientLogLevel);
    if (rank < 0) return;
    const owners = this.calls.ownersOf(message, within);
    const isGuessed = !isAddressed(message, within);
    if (owners === 'none') return isGuessed && this.rpc.isIdle ? this.calls.loggedUnasked() : undefined;
    if (typeof owners === 'string' || (isGuessed && this.calls.mayHearAnother(owners.at(-1)!)))
      return this.#advise('log');
    // Some servers log the URI of each subscription, which may be anyone's.
    if (isGuessed && !this.setup.owner && this.#watch.isChanging) return;
    const wants = ({ request: { party } }: Flight): boolean =>
      party?.logLevel !== undefined && rank >= LOG_LEVELS.indexOf(party.logLevel);
    // Of one client's calls, each must have asked for it, since it may be any one's.
    if (owners.every(wants))
      owners[0]!.request.party!.log(LOG_LEVELS[rank]!, data, typeof logger === 'string' ? logger : undefined);
  }

  /** A flood of changes is cut short, and reported as a gap. */
  #changed(method: string, params: Params): void {
    if (this.#ended !== undefined) return;
    if (this.#changes++ === 0) {
      setTimeout(() => {
        if (this.#changes > MAX_CHANGES_PER_SECOND && this.#ended === undefined) this.setup.gap();
        this.#changes = 0;
      }, 1000).unref();
    }
    if (this.#changes <= MAX_CHANGES_PER_SECOND) this.setup.notified(method, params);
  }

  #advise(about: keyof typeof ADVICE): void {
    const now = performance.now();
    if (now < (this.#advised.get(about) ?? 0)) return;
    this.#advised.set(about, now + ADVICE_INTERVAL);
    const fix =
      about === 'revision' ? PIN : `Set ${isolationFor(this.setup)}, which gives each its own connection.`;
    this.#scope.runInAsyncScope(() => this.setup.logger.warn(ADVICE[about], { fix }));
  }
}

/** The upstream is there, and does not take a request of this kind. */
function isRefusal(error: unknown): boolean {
  if (error instanceof UpstreamError) return error.jsonRpcCode !== -32603;
  return error instanceof NotDelivered && [400, 404, 405].includes(error.refusal ?? 0);
}
