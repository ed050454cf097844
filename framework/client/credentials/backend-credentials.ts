import { holdsOwnToken, WITHHELD, withoutScheme } from '../../auth/forwarding.ts';
import type { Place } from '../../codec/openapi/operation.ts';
import { base64, basicPair, cookiesOf, percentEncoded, secretsOf } from '../../config/credential-values.ts';
import type { CredentialsConfig } from '../../config/schema/credentials.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import { conceal, echoesOf } from '../../redact/conceal.ts';
import { isSecretKey } from '../../redact/secrets.ts';
import type { ClientCall } from '../client-call.ts';
import type { Credentials, Shown } from './credentials.ts';
import { OAuth } from './oauth.ts';

const HEADER_VALUE = /^[\t -~\x80-\xff]*$/;

export class BackendCredentials implements Credentials {
  readonly #fixed: Shown;
  readonly #echoes: readonly string[];
  readonly #oauth: OAuth | undefined;
  readonly #forwarded: readonly string[];
  readonly #forwardedSecrets: readonly string[];
  readonly #filled: Partial<Record<Place, ReadonlySet<string>>>;

  constructor(
    private readonly backend: string,
    config: CredentialsConfig,
    logger: Logger,
  ) {
    const { cookie: _, ...headers } = Object.fromEntries(
      Object.entries(config.headers).map(([name, value]) => [name.toLowerCase(), value]),
    );
    if (config.basic) headers['authorization'] = `Basic ${base64(basicPair(config.basic))}`;
    const cookies = cookiesOf(config);
    const secrets = secretsOf(config);
    this.#echoes = echoesOf(secrets);
    this.#fixed = {
      headers,
      query: Object.entries(config.query)
        .map((pair) => pair.map(percentEncoded).join('='))
        .join('&'),
      cookies: cookies.map((pair) => pair.join('=')).join('; '),
      conceal: (text) => conceal(text, this.#echoes),
      refused: () => false,
    };
    this.#oauth = config.oauth && new OAuth(backend, config.oauth, secrets, logger);
    this.#forwarded = config.forward_headers.map((name) => name.toLowerCase());
    this.#forwardedSecrets = this.#forwarded.filter(isSecretKey);
    this.#filled = {
      header: new Set([
        ...Object.keys(headers),
        ...this.#forwarded,
        ...(config.oauth ? ['authorization'] : []),
      ]),
      query: new Set(Object.keys(config.query)),
      cookie: new Set(cookies.map(([name]) => name)),
    };
  }

  fills(place: Place, name: string): boolean {
    return this.#filled[place]?.has(place === 'header' ? name.toLowerCase() : name) ?? false;
  }

  for(call: ClientCall | undefined): Shown | Promise<Shown> {
    return this.#oauth || this.#forwarded.length > 0 ? this.#show(call) : this.#fixed;
  }

  async #show(call: ClientCall | undefined): Promise<Shown> {
    const forwarded = call ? this.#forward(call) : {};
    const token = await this.#oauth?.tokenFor(call);
    const fixed = this.#fixed;
    let echoes: string[] | undefined;
    const secrets = (): string[] => [
      token?.value ?? '',
      ...this.#forwardedSecrets.map((name) => withoutScheme(forwarded[name] ?? '')),
    ];
    return {
      ...fixed,
      headers: { ...fixed.headers, ...forwarded, ...(token && { authorization: `Bearer ${token.value}` }) },
      conceal: (text) => conceal(text, (echoes ??= [...this.#echoes, ...echoesOf(secrets())])),
      refused: () => token?.drop() ?? false,
    };
  }

  #forward(call: ClientCall): Record<string, string> {
    const forwarded: Record<string, string> = {};
    if (this.#forwarded.length === 0) return forwarded;
    const { headers, served } = call;
    // The `ctx` may be of a server with another file. `Connection` names headers that are for this hop alone.
    const own = served?.incoming.generation.config.auth?.header?.toLowerCase();
    const skipped = [own, ...(headers.connection ?? '').toLowerCase().split(/\s*,\s*/)];
    for (const name of this.#forwarded) {
      if (!Object.hasOwn(headers, name) || headers[name] === undefined || skipped.includes(name)) continue;
      const value = [headers[name]].flat().join(', ');
      if (!HEADER_VALUE.test(value)) throw this.#unsendable(name, 'has a character that no header can carry');
      if (holdsOwnToken(value, call, own))
        throw this.#unsendable(name, "holds the caller's own token, which is never passed on");
      if (value === WITHHELD.secret) {
        const problem = 'did not come from the replica that took the request. Nothing was sent. Call again';
        throw this.#unsendable(name, problem, { retryAfter: 1000 });
      }
      forwarded[name] = value;
    }
    return forwarded;
  }

  #unsendable(header: string, problem: string, options?: { retryAfter: number }): RpcError {
    return frameworkError(
      Code.ClientEncode,
      `Cannot call ${this.backend}: the header ${header} ${problem}.`,
      options,
    );
  }
}
