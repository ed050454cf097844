// Whom an isolated connection is kept for.
import type { IncomingHttpHeaders } from 'node:http';
import { ownerOf } from '../../auth/authenticator.ts';
import type { Caller } from '../../auth/caller.ts';
import { holdsOwnToken, WITHHELD } from '../../auth/forwarding.ts';
import { digestOf } from '../../auth/proof.ts';
import type { Context } from '../../call/context.ts';
import type { BackendConfig } from '../../config/config.ts';
import { personalHeaders } from '../../config/credential-values.ts';
import { ClientCall, servedBy, type Origin } from '../client-call.ts';

export interface Identity {
  /** Equal for two calls only if they may share a connection. */
  readonly key: string;
  /** The authenticated caller, or empty. */
  readonly caller: string;
  /** The scope of the session that the connection ends with, if there is one. */
  readonly session: string | undefined;
}

/** Undefined if nothing tells this client from others. A caller with no name is known by its session. */
export function identityOf(ctx: Context, backend: BackendConfig, bySession: boolean): Identity | undefined {
  const caller = ownerOf(ctx.caller);
  const scope = servedBy(ctx)?.conversation?.scope;
  const forwarded = Object.entries(forwardedBy(ctx, backend));
  const session = bySession || caller === '' ? scope : undefined;
  if (caller === '' && session === undefined && forwarded.length === 0) return undefined;
  const shown = forwarded.length > 0 ? digestOf(JSON.stringify(forwarded)) : '';
  // Two services may each have a token of one name.
  return { key: JSON.stringify([ctx.service, caller, session, shown]), caller, session };
}

function forwardedBy({ headers }: Context, { credentials }: BackendConfig): IncomingHttpHeaders {
  const names = credentials ? personalHeaders(credentials) : [];
  return Object.fromEntries(names.flatMap((name) => (headers[name] ? [[name, headers[name]]] : [])));
}

/** The rest of the request is not kept, so what it says of these headers is applied now. */
function vetted(forwarded: IncomingHttpHeaders, ctx: Context): IncomingHttpHeaders {
  const own = servedBy(ctx)?.incoming.generation.config.auth?.header?.toLowerCase();
  const kept: IncomingHttpHeaders = { connection: ctx.headers.connection };
  for (const [name, value] of Object.entries(forwarded))
    if (name !== own) kept[name] = holdsOwnToken(String(value), ctx, own) ? WITHHELD.token : value;
  return kept;
}

/** It has what credentials need of a caller, and keeps none of the caller's calls in memory. */
export class Owner {
  /** For the requests of the connection itself, such as its handshake. */
  readonly call: ClientCall;
  readonly #parent: Pick<Context, 'headers' | 'metadata'> & { caller: Caller | undefined };

  constructor(
    readonly identity: Identity,
    ctx: Context,
    backend: BackendConfig,
    origin: Origin,
  ) {
    this.#parent = { caller: ctx.caller, headers: vetted(forwardedBy(ctx, backend), ctx), metadata: {} };
    this.call = new ClientCall(backend, this.#parent as Context, origin, 'initialize', 'initialize');
  }

  /** Takes the token of the caller's latest call. */
  renew({ caller }: Context): void {
    this.#parent.caller = caller;
  }
}
