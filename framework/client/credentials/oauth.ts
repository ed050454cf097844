// Which token a call may show a backend, and what its caller is told if there is none.
import { ownerOf } from '../../auth/authenticator.ts';
import { proofOf } from '../../auth/proof.ts';
import { subjectOf } from '../../auth/subject.ts';
import { isForEachCaller } from '../../config/credential-values.ts';
import { TENANT } from '../../config/schema/auth.ts';
import type { OAuthConfig } from '../../config/schema/credentials.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import type { ClientCall } from '../client-call.ts';
import { Tokens, type Holder, type NoToken, type Token } from './tokens.ts';

/** It stays one segment of a path. */
const TENANT_ID = /^\w[\w.-]*$/;
/** The code of a call that is denied to its caller. `Code.Auth` would become this server's own 401. */
const FORBIDDEN = 403;
/** As when a backend refuses a fixed key. It is a code, and never the status of this server's answer. */
const CLIENT_REFUSED = 401;

export class OAuth {
  readonly #tokens: Tokens;
  /** Set if all calls share one token. */
  readonly #shared: Holder | undefined;

  constructor(
    private readonly backend: string,
    private readonly config: OAuthConfig,
    secrets: readonly string[],
    logger: Logger,
  ) {
    this.#tokens = new Tokens(config, secrets, logger.child({ backend }));
    if (!isForEachCaller(config)) this.#shared = { url: config.token_url, subject: undefined, owner: '' };
  }

  /** Undefined for a request of the server's own, if tokens are for callers. Rejects with an `RpcError`. */
  async tokenFor(call: ClientCall | undefined): Promise<Token | undefined> {
    const holder = this.#shared ?? (call && this.#holderOf(call));
    if (holder === undefined) return undefined;
    const outcome = await this.#tokens.get(holder);
    if ('kind' in outcome) throw this.#errorOf(outcome);
    this.#mustBeValid(holder);
    return outcome;
  }

  #holderOf({ caller, parent, served, requestId }: ClientCall): Holder {
    const { token_url, issuer } = this.config;
    if (parent === undefined) throw this.#denied('it was called outside any call');
    if (caller === undefined) throw this.#denied('this call has no authenticated caller');
    const proof = proofOf(caller);
    if (proof === undefined) throw this.#denied('this caller showed no token');
    if (proof.by !== 'issuer') throw this.#denied("this caller has a key of the gateway's own");
    const { tenant = TENANT } = caller;
    const isListed = (url: string): boolean => url.replaceAll(TENANT, () => tenant) === proof.issuer;
    if (issuer !== undefined && ![issuer].flat().some(isListed))
      throw this.#denied("this caller's is from another issuer");
    if (token_url.includes(TENANT) && !TENANT_ID.test(tenant))
      throw this.#denied("this caller's names no usable tenant");
    const subject = subjectOf(caller, served?.incoming);
    if (subject === undefined)
      throw this.#lacking('that was not passed on by a replica, or came before a reload');
    const holder = {
      url: token_url.replaceAll(TENANT, () => tenant),
      subject,
      owner: ownerOf(caller),
      logged: { caller: caller.id, request_id: requestId },
    };
    this.#mustBeValid(holder);
    return holder;
  }

  #mustBeValid({ subject }: Holder): void {
    if (subject && subject.expires <= Date.now()) throw this.#lacking('that has expired');
  }

  #needs(cause: string): string {
    return `Cannot call ${this.backend}: it needs the caller's OAuth token to exchange, and ${cause}.`;
  }

  #denied(cause: string): RpcError {
    return frameworkError(FORBIDDEN, this.#needs(cause), { grpcStatus: 'PERMISSION_DENIED' });
  }

  #lacking(cause: string): RpcError {
    return frameworkError(Code.ClientEncode, `${this.#needs(cause)} Nothing was sent. Call again.`, {
      retryAfter: 1000,
    });
  }

  #errorOf({ kind, reason, retryAfter }: NoToken): RpcError {
    const message = `Cannot call ${this.backend}: its token endpoint ${reason}.`;
    if (kind === 'refusal') return frameworkError(FORBIDDEN, message, { grpcStatus: 'PERMISSION_DENIED' });
    if (kind === 'misconfiguration')
      return frameworkError(CLIENT_REFUSED, `${message} The gateway's log says more.`, {
        grpcStatus: 'INTERNAL',
      });
    const advice = `Nothing was sent. Retry in ${Math.ceil(retryAfter / 1000)} s.`;
    return frameworkError(Code.ClientConnect, `${message} ${advice}`, { retryAfter });
  }
}
