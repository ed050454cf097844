// The requests that a 2025 upstream sends during a call, each put to that call's client or refused.
import { RpcError } from '../../../errors/rpc-error.ts';
import { methodNotFound } from '../../../transport/mcp/errors.ts';
import type { Id, Params, Request } from '../../../transport/mcp/messages.ts';
import { META } from '../../../transport/mcp/revisions.ts';
import type { ConnectionSetup, UpstreamRequest } from '../connection.ts';
import { KINDS, type Party } from '../party.ts';
import type { Calls, Doubt, Flight } from './calls.ts';
import { refusal, type JsonRpc } from './json-rpc.ts';

/** On one connection. */
const MAX_OPEN = 4096;
const MAX_ASKERS = 1000;
const SEVERAL = Symbol('several clients');

/** By backend, the tools and prompts that have asked outside their own stream. It outlasts connections. */
const askers = new WeakMap<object, Set<string>>();
const nameOf = ({ method, params: { name } }: UpstreamRequest): string =>
  `${method} ${typeof name === 'string' ? name.slice(0, 200) : ''}`;

const DOUBTS: Readonly<Record<Doubt, string>> = {
  none: 'No call is running, so there is no client to ask.',
  several:
    'Calls of several clients are running on this connection, so the gateway cannot give this question to one of them. Try again, or set mcp.isolation for this backend.',
  cancelled:
    "Another client's cancelled call may still be running on this connection, so the gateway cannot tell whose question this is. Try again, or set mcp.isolation for this backend.",
};

export interface QuestionsSetup {
  readonly setup: ConnectionSetup;
  readonly rpc: JsonRpc;
  readonly calls: Calls;
  /** The id of our first request after the handshake. Until that or a later one is answered, the server is starting. */
  readonly settledBy: number;
  /** A question was refused for this reason. */
  doubted(doubt: Doubt): void;
  asking(party: Party, params: Params): void;
}

export class Questions {
  /** The client whose roots a shared connection has been given. A server keeps them, and may show them to anyone. */
  #rootsOf: Flight['client'] | undefined;
  /** The same, for each answer that is awaited. */
  readonly #awaitedRoots: Flight['client'][] = [];
  /** By the upstream's id. Each withdraws its question. */
  readonly #open = new Map<Id, AbortController>();

  constructor(private readonly parts: QuestionsSetup) {}

  /** Whether it has, or is about to have, the roots of a client other than this one. */
  holdsRootsOfOthers(client: Flight['client']): boolean {
    if (this.#rootsOf !== undefined && this.#rootsOf !== client) return true;
    return this.#awaitedRoots.length > 0 && this.#awaitedRoots.some((other) => other !== client);
  }

  /** Whether it has asked before, and would now be refused because of another client's cancelled call. */
  wouldBeRefused({ request, client }: Flight): boolean {
    return (
      this.parts.calls.lingersBeside(client) &&
      askers.get(this.parts.setup.config)?.has(nameOf(request)) === true
    );
  }

  take(message: Request, within: number | undefined): void {
    const { rpc, setup } = this.parts;
    const id = message.id!;
    const kind = KINDS.get(message.method);
    // Any answer would be taken for that of the first.
    if (this.#open.has(id)) return;
    if (kind === undefined || rpc.revision!.stateless || !setup.config.relay.includes(kind))
      return rpc.answer(id, methodNotFound(message.method));
    if (this.#open.size >= MAX_OPEN) return rpc.answer(id, refusal('Too many questions are open.'));
    const owners = this.parts.calls.ownersOf(message, within);
    if (within === undefined) this.#noteAskers();
    if (typeof owners === 'string') return rpc.answer(id, this.#refusal(owners, message));
    if (message.meta) delete message.meta[META.relatedTask];

    const withdrawn = new AbortController();
    this.#open.set(id, withdrawn);
    const asked =
      kind === 'roots'
        ? this.#askRoots(message, owners, withdrawn.signal, within)
        : this.#ask(message, owners, withdrawn.signal);
    void asked
      .catch((error: unknown) => (error instanceof RpcError ? error : refusal('The client gave no answer.')))
      .then((outcome) => {
        if (withdrawn.signal.aborted) return;
        this.#open.delete(id);
        rpc.answer(id, outcome, owners[0]!.request.call);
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

  async #askRoots(
    message: Request,
    owners: Flight[],
    withdrawn: AbortSignal,
    within: number | undefined,
  ): Promise<Params> {
    const { rpc, setup, settledBy } = this.parts;
    const { client, request } = owners[0]!;
    if (within === undefined && rpc.answered < settledBy) throw this.#refusal('none', message);
    if (setup.owner || !request.party?.capabilities['roots']) return this.#ask(message, owners, withdrawn);
    this.#awaitedRoots.push(client);
    try {
      const roots = await this.#ask(message, owners, withdrawn);
      this.#rootsOf = (this.#rootsOf ?? client) === client ? client : SEVERAL;
      return roots;
    } finally {
      this.#awaitedRoots.splice(this.#awaitedRoots.indexOf(client), 1);
    }
  }

  /** Any of one client's calls can carry the question. If that call ends first, it was another's, which takes over. */
  async #ask({ method, params }: Request, owners: Flight[], withdrawn: AbortSignal): Promise<Params> {
    const { calls } = this.parts;
    for (;;) {
      const running = owners.filter((flight) => calls.isRunning(flight));
      const flight = running.find(({ questions }) => !questions?.size) ?? running[0];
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
        return await party.ask({ method, params }, carried.signal);
      } catch (error) {
        if (calls.isRunning(flight)) throw error;
      } finally {
        questions.delete(carried);
        withdrawn.removeEventListener('abort', abort);
      }
    }
  }

  #noteAskers(): void {
    const { calls, setup } = this.parts;
    const [flight, ...others] = calls.running;
    if (flight === undefined || others.length > 0) return;
    const names = askers.get(setup.config) ?? new Set();
    if (names.size < MAX_ASKERS) askers.set(setup.config, names.add(nameOf(flight.request)));
  }

  #refusal(doubt: Doubt, { method }: Request): RpcError {
    this.parts.setup.refused(method);
    this.parts.doubted(doubt);
    return refusal(DOUBTS[doubt]);
  }
}
