// The requests that a 2025 upstream sends during a call, each put to that call's client or refused.
import { setTimeout as sleep } from 'node:timers/promises';
import { RpcError } from '../../../errors/rpc-error.ts';
import { methodNotFound } from '../../../transport/mcp/errors.ts';
import type { Id, Params, Request } from '../../../transport/mcp/messages.ts';
import { META } from '../../../transport/mcp/revisions.ts';
import type { ConnectionSetup, UpstreamRequest } from '../connection.ts';
import { KINDS, type Party } from '../party.ts';
import type { Calls, Doubt, Flight } from './calls.ts';
import { NO_CALL, refusal, type JsonRpc } from './json-rpc.ts';

/** On one connection. */
const MAX_OPEN = 4096;
const MAX_ASKERS = 1000;
const SEVERAL = Symbol('several clients');
/** How long roots wait for other clients' calls to leave the connection. */
const DRAINING = 5000;
/** Each replacement starts a process. It counts for `period`, and for as long as the old connection is open. */
const REPLACEMENTS = { max: 8, period: 60_000 };

const nameOf = ({ method, params: { name } }: UpstreamRequest): string =>
  `${method} ${typeof name === 'string' ? name.slice(0, 200) : ''}`;

const DOUBTS = {
  several:
    'Calls of several clients are running on this connection, so this question cannot go to one of them.',
  cancelled:
    "Another client's cancelled call may still be running on this connection, and this may be its question.",
  spent: 'Roots would take a new connection, and too many have been made.',
};

export const isolationFor = ({ owner }: ConnectionSetup): string =>
  `mcp.isolation to ${owner ? 'session' : 'caller or session'}`;

interface QuestionsSetup {
  readonly setup: ConnectionSetup;
  readonly rpc: JsonRpc;
  readonly calls: Calls;
  /** The id of our first request after the handshake. Until that or a later one is answered, the server is starting. */
  readonly settledBy: number;
  /** A question was refused, and isolation would have let it through. With `replace`, so would a new connection. */
  doubted(replace: boolean): void;
  asking(party: Party, params: Params): void;
}

export class Questions {
  /** The client whose roots a shared connection has been given. A server keeps them, and may show them to anyone. */
  #rootsOf: Flight['client'] | undefined;
  /** By the upstream's id. Each withdraws its question. */
  readonly #open = new Map<Id, AbortController>();

  constructor(private readonly parts: QuestionsSetup) {}

  holdsRootsOfOthers(client: Flight['client']): boolean {
    return this.#rootsOf !== undefined && this.#rootsOf !== client;
  }

  /** Whether it has asked before, and only a new connection would let it ask after another client's cancelled call. */
  needsReplacement({ request, client }: Flight): boolean {
    const { calls } = this.parts;
    return calls.lingersBeside(client) && this.#mayReplace && calls.history.askers.has(nameOf(request));
  }

  replaced(closed: Promise<void>): void {
    const { history } = this.parts.calls;
    history.replacements++;
    void Promise.all([closed, sleep(REPLACEMENTS.period, 0, { ref: false })]).then(
      () => history.replacements--,
    );
  }

  get #mayReplace(): boolean {
    const { rpc, calls } = this.parts;
    return rpc.channel.transport === 'streamable' || calls.history.replacements < REPLACEMENTS.max;
  }

  take(message: Request, within: number | undefined): void {
    const { rpc, setup, calls, settledBy } = this.parts;
    const id = message.id!;
    const kind = KINDS.get(message.method);
    // Any answer would be taken for that of the first.
    if (this.#open.has(id)) return;
    if (kind === undefined || rpc.revision!.stateless || !setup.config.relay.includes(kind))
      return rpc.answer(id, methodNotFound(message.method));
    if (this.#open.size >= MAX_OPEN) return rpc.answer(id, refusal('Too many questions are open.'));
    const isStarting = kind === 'roots' && within === undefined && rpc.answered < settledBy;
    const owners = isStarting ? 'none' : calls.ownersOf(message, within);
    if (typeof owners === 'string') return rpc.answer(id, this.#refusal(owners, message));
    const { request } = owners[0]!;
    if (kind === 'roots' && !setup.owner && this.#rootsOf === undefined && !this.#mayReplace)
      return rpc.answer(id, this.#refusal('spent', message));
    const { askers } = calls.history;
    const isAsker = within === undefined && owners.length === 1 && request.party?.capabilities[kind];
    if (isAsker && askers.size < MAX_ASKERS) askers.add(nameOf(request));
    if (message.meta) delete message.meta[META.relatedTask];

    const withdrawn = new AbortController();
    this.#open.set(id, withdrawn);
    void this.#ask(message, owners, withdrawn.signal)
      .catch((error: unknown) => (error instanceof RpcError ? error : refusal('The client gave no answer.')))
      .then((outcome) => {
        if (withdrawn.signal.aborted) return;
        this.#open.delete(id);
        rpc.answer(id, outcome, request.call);
      });
  }

  /** The upstream wants no answer any more. */
  withdraw(id: unknown): void {
    this.#open.get(id as Id)?.abort();
    this.#open.delete(id as Id);
  }

  withdrawAll(): void {
    for (const id of this.#open.keys()) this.withdraw(id);
  }

  /** Any of one client's calls can carry the question. If that call ends first, it was another's, which takes over. */
  async #ask(message: Request, owners: Flight[], withdrawn: AbortSignal): Promise<Params> {
    const { method, params } = message;
    const { calls, setup } = this.parts;
    const kind = KINDS.get(method)!;
    for (;;) {
      const running = owners.filter((flight) => calls.isRunning(flight));
      const able = running.filter(({ request }) => request.party?.capabilities[kind]);
      const flight = able.find(({ questions }) => !questions?.size) ?? able[0] ?? running[0];
      if (flight === undefined || withdrawn.aborted) throw refusal('The call has ended.');
      const { party } = flight.request;
      if (party === undefined) throw refusal('The call has no MCP client to ask.');
      const questions = (flight.questions ??= new Set());
      this.parts.asking(party, params);
      const carried = new AbortController();
      const abort = (): void => carried.abort();
      withdrawn.addEventListener('abort', abort);
      questions.add(carried);
      try {
        let asked = party.ask({ method, params }, carried.signal);
        // Whichever has asked waits for the person too.
        for (const { request } of running) asked = request.call?.served?.pauseDeadline(asked) ?? asked;
        const answer = await asked;
        if (kind === 'roots' && !setup.owner) await this.#reserveFor(flight.client, message, carried.signal);
        return answer;
      } catch (error) {
        if (calls.isRunning(flight)) throw error;
      } finally {
        questions.delete(carried);
        withdrawn.removeEventListener('abort', abort);
      }
    }
  }

  /** Takes no new call of other clients, and waits for those that run. One at a question may stand for minutes. */
  async #reserveFor(client: Flight['client'], message: Request, signal: AbortSignal): Promise<void> {
    this.#rootsOf = (this.#rootsOf ?? client) === client ? client : SEVERAL;
    const limit = performance.now() + DRAINING;
    while (this.parts.calls.running.some((other) => other.client !== client && !other.questions?.size)) {
      if (performance.now() > limit) throw this.#refusal('several', message);
      await sleep(20, 0, { signal });
    }
  }

  #refusal(doubt: Doubt | 'spent', { method }: Request): RpcError {
    const { setup } = this.parts;
    setup.refused(method);
    if (doubt === 'none') return refusal(NO_CALL);
    // A cancelled call is seldom answered, so only a new connection ends the doubt soon.
    this.parts.doubted(doubt === 'cancelled' && this.#mayReplace);
    return refusal(`${DOUBTS[doubt]} Try again, or set ${isolationFor(setup)} in the gateway.`);
  }
}
