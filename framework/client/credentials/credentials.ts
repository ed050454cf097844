// What this server shows a backend to be let in.
import type { IncomingHttpHeaders } from 'node:http';
import { WITHHELD } from '../../auth/forwarding.ts';
import type { Place } from '../../codec/openapi/operation.ts';
import type { BackendConfig } from '../../config/config.ts';
import { isForEachCaller, personalHeaders } from '../../config/credential-values.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import type { ClientCall } from '../client-call.ts';

/** What one request carries. It replaces whatever else the request has under the same names. */
export interface Shown {
  /** In lower case. */
  readonly headers: Readonly<Record<string, string>>;
  /** Encoded, without the `?`. */
  readonly query: string;
  /** Encoded, as in a `Cookie` header. */
  readonly cookies: string;
  /** Removes these credentials from a text that the backend sent, which may echo them. */
  conceal(text: string): string;
  /** Call it after a 401. True if `for` may now give something else. */
  refused(): boolean;
}

export interface Credentials {
  /** Whether they supply this parameter. */
  fills(place: Place, name: string): boolean;
  /** `call` is undefined for a request of the server's own, such as for the document, which gets no caller's token. Rejects with an `RpcError`. */
  for(call: ClientCall | undefined): Shown | Promise<Shown>;
}

/** It opens nothing. Undefined if the backend has none. Their mistakes were reported when the file was read. */
export async function readCredentials(
  config: BackendConfig,
  { logger }: { logger: Logger },
): Promise<Credentials | undefined> {
  if (config.credentials === undefined) return undefined;
  const { BackendCredentials } = await import('./backend-credentials.ts');
  return new BackendCredentials(config.name, config.credentials, logger);
}

/** What of the caller's the backend needs and a restarted task lacks. `isLost` says so of a forwarded header. */
export function lostByRestart(
  credentials: BackendConfig['credentials'],
  isLost: (header: string) => boolean,
): string | undefined {
  if (isForEachCaller(credentials?.oauth)) return "the caller's token";
  const name = credentials && personalHeaders(credentials).find(isLost);
  return name && `the caller's header ${name}`;
}

/** Without that, a request would go out as nobody, or with the server's own credentials alone. */
export function refusalOfRestart(
  { name, credentials }: BackendConfig,
  incoming: { isRestart?: boolean | undefined; headers: IncomingHttpHeaders } | undefined,
): RpcError | undefined {
  const lost =
    incoming?.isRestart &&
    lostByRestart(credentials, (header) => incoming.headers[header] === WITHHELD.secret);
  if (!lost) return undefined;
  const message = `The task was restarted, and cannot call ${name} without ${lost}, which was not stored.`;
  return frameworkError(Code.ClientEncode, `${message} Its earlier run may have taken effect.`);
}
