import { createHash, randomBytes } from 'node:crypto';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import { MAY_ASK, type CarriedState } from '../../call/relaying.ts';
import type { McpConfig } from '../../config/schema/mcp.ts';
import { isObject, parseJson } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { shareOfHeap } from '../../runtime/heap.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Table } from '../../store/store.ts';
import { invalidParams } from '../../transport/mcp/errors.ts';
import type { Params, Request } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { signState, startOfSigned, verifyState } from './signed-state.ts';

/** What a stateless client carries from one round to the next. A stored format: `v` is its version. */
export interface RequestState {
  v: 1;
  /** Names this series of rounds in the store. */
  id: string;
  /** When the series ends, in milliseconds since the epoch, however often its state is renewed. */
  ends: number;
  /** A digest of the service, caller, method and arguments. */
  request: string;
  /** By key, the digest of each question that was put, and its answer once there is one. */
  questions: Record<string, { digest: string; answer?: Record<string, unknown> }>;
  /** The keys of the effects that have run. */
  effects: string[];
  /** Set if the questions are an upstream's. */
  carried?: CarriedState | undefined;
}

/** What the client of a parked call carries in its place. `v` comes first, so that it shows at the start of the text. */
export interface ParkedState {
  v: 2;
  request: string;
  /** The replica on which the call is parked, and the round that the retry begins. */
  holder: string;
  round: string;
  /** A digest of the caller's scopes and lasting claims. */
  claims: string;
  /** Set for a tool from a source, which the retry does not load: the fields that it marks. */
  redact?: readonly string[] | undefined;
  /** Set if the call may exchange its caller's token: the holder's public key, for which a retry seals its own. */
  key?: string | undefined;
}

const PARKED = startOfSigned('{"v":2,');
/** Binding a state to its arguments makes one more copy of them, for which there must be room. */
const MAX_WEIGHT = shareOfHeap(1 / 3);
/** Claims that a token's renewal changes: the standard ones, and those of Entra and Clerk. Scopes are compared as a set. */
const PER_TOKEN =
  /^(?:exp|expires_in|iat|nbf|jti|auth_time|nonce|at_hash|sid|scope|scp|aio|rh|uti|xms_\w+|fva)$/;
const KEY_NAME = 'request-state';
const KEY_TTL = 7 * 86_400_000;

const newKey = (): string => randomBytes(32).toString('base64url');

/** Bounded, so that renewing a state cannot make it outlast the records of its effects. */
export const seriesLifetime = (config: McpConfig): number => 10 * config.ask_timeout;

/** Equal JSON values get equal digests, in whatever order their keys were written. */
export function digestOf(value: unknown): string {
  const sorted = (_: string, item: unknown): unknown =>
    isObject(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item;
  return createHash('sha256').update(JSON.stringify(value, sorted)).digest('base64url').slice(0, 22);
}

/** A digest of the service, caller, method and arguments, for which alone a state is valid. */
export function bindingOf({ request, call }: Operation): string {
  if (call.incoming.memory.bytes > MAX_WEIGHT) {
    const message = 'The arguments are too large for a call that asks a question. Send less.';
    throw frameworkError(Code.Validation, message);
  }
  // Parsed again, since a filter or the method may have changed the arguments in place.
  const { params } = parseJson(request.text!) as { params: Params };
  return digestOf([
    call.service,
    ownerOf(call.caller),
    request.method,
    params['name'],
    params['uri'],
    params['arguments'] ?? {},
    // Once search is off, the same text names no real tool, and would escape that tool's policy.
    ...(request.via === undefined ? [] : [request.params['name']]),
  ]);
}

/** No filter sees a retry, and any claim may be the one that names the tenant of a user who has several. */
export function claimsOf(caller: Caller | undefined): string {
  const lasting = Object.entries(caller?.claims ?? {}).filter(([name]) => !PER_TOKEN.test(name));
  return digestOf([Object.fromEntries(lasting), [...(caller?.scopes ?? [])].sort()]);
}

/** Whether a stateless request claims to go on with a parked call. Nothing has been checked yet. */
export function isRetryOfParked({ method, params }: Request): boolean {
  const { requestState } = params;
  return typeof requestState === 'string' && requestState.startsWith(PARKED) && MAY_ASK.has(method);
}

function refusal(expired: boolean | undefined): Error {
  const cause = expired ? 'has expired' : 'was not issued for this caller and these arguments';
  return invalidParams(`requestState ${cause}. Call again without it.`);
}

/** Signs and checks request state, with the key from the file or one that the replicas share through the store. */
export class RequestStates {
  #key: string | undefined;

  constructor(
    private readonly service: HostedService,
    private readonly fixedKey: string | undefined,
  ) {}

  async sign(state: RequestState, config: McpConfig): Promise<string> {
    return signState(state, await this.#currentKey(), config.ask_timeout);
  }

  async open(signed: unknown, request: string): Promise<RequestState> {
    const verified = verifyState(signed, await this.#currentKey());
    const state = verified?.payload as RequestState | undefined;
    let expired = verified?.expired;
    if (!expired && state?.v === 1 && state.request === request) {
      if (Date.now() <= state.ends) return state;
      expired = true;
    }
    throw refusal(expired);
  }

  /** A call can be parked and answered here while the store is down. A key made then is offered when that is back. */
  async signParked(state: ParkedState, config: McpConfig): Promise<string> {
    const key = await this.#currentKey().catch(() => (this.#key ??= newKey()));
    // The holder times the question. A retry that is sent again for its outcome may come later than that.
    return signState(state, key, seriesLifetime(config));
  }

  async openParked(operation: Operation): Promise<ParkedState> {
    const signed = operation.request.params['requestState'];
    const request = bindingOf(operation);
    const verified =
      (this.#key === undefined ? undefined : verifyState(signed, this.#key)) ??
      verifyState(signed, await this.#currentKey());
    const state = verified?.payload as ParkedState | undefined;
    if (verified?.expired || state?.v !== 2 || state.request !== request) throw refusal(verified?.expired);
    if (state.claims !== claimsOf(operation.call.caller))
      throw invalidParams(
        'requestState was issued to a token with other claims or scopes. Call again without it.',
      );
    return state;
  }

  /**
   * Learns the shared key, or puts it back, without waiting for a call to need it. A replica that knew none when the
   * store lost its data would make a new one, and so void the state that the others had signed.
   */
  async syncKey(): Promise<void> {
    if (this.fixedKey !== undefined) return;
    if (this.#key !== undefined) await this.#offer(this.#key);
    else {
      const shared = await this.#keys.get(KEY_NAME);
      this.#key ??= shared?.['key'];
    }
  }

  /** Each use renews a shared key, and puts it back if the store has lost it. */
  async #currentKey(): Promise<string> {
    if (this.fixedKey !== undefined) return this.fixedKey;
    try {
      return await this.#offer(this.#key ?? newKey());
    } catch (error) {
      if (this.#key === undefined) throw error;
      return this.#key;
    }
  }

  /** The store's key wins, if it has one. */
  async #offer(key: string): Promise<string> {
    return (this.#key = (await this.#keys.create(KEY_NAME, { v: '1', key }))?.['key'] ?? key);
  }

  get #keys(): Table {
    return this.service.store.table('keys', { ttl: KEY_TTL, max: 8 });
  }
}
