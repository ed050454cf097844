// What to change in a backend's entry, going by how its connection failed.
import type { BackendConfig } from '../config/config.ts';
import { isUrl } from './target.ts';

const UNKNOWN_AUTHORITY = 'Give the backend the authority that signed its certificate as "ca_cert".';
const NO_TLS = 'If it does not serve TLS, remove the backend\'s "ca_cert".';

/** By the code of a failed TLS handshake. */
const HANDSHAKE: Record<string, string | undefined> = {
  DEPTH_ZERO_SELF_SIGNED_CERT:
    'Its certificate is self-signed, or looks so because it has the subject of its authority and no key identifiers. ' +
    'Give the backend that certificate itself as "ca_cert", or issue one with a subject of its own.',
  SELF_SIGNED_CERT_IN_CHAIN: UNKNOWN_AUTHORITY,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: UNKNOWN_AUTHORITY,
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: UNKNOWN_AUTHORITY,
  ERR_TLS_CERT_ALTNAME_INVALID: 'Give the backend a name that is in its certificate as "tls_server_name".',
  ERR_SSL_WRONG_VERSION_NUMBER: NO_TLS,
  ERR_SSL_PACKET_LENGTH_TOO_LONG: NO_TLS,
  ECONNRESET: NO_TLS,
};

const CERTIFICATE_ALERT = /^ERR_SSL_.*ALERT_(?:.*CERTIFICATE|UNKNOWN_CA)/;

/** For a TLS handshake that failed with a node which has never answered. Empty, or it begins with a space. */
export function handshakeHint(config: BackendConfig, cause: NodeJS.ErrnoException | undefined): string {
  const hint = HANDSHAKE[cause?.code ?? ''];
  if (hint === NO_TLS && isUrl(config.target))
    return ' If it does not serve TLS, write its URL with http://.';
  return hint ? ` ${hint}` : certificateHint(config, cause);
}

/** For a connection that was lost before its node ever answered. A server hangs up alike on each of these mistakes. */
export function silenceHint(config: BackendConfig, cause: unknown): string {
  const { protocol, ca_cert, tls_cert } = config;
  const [other, third] = ['http', 'trpc', 'grpc'].filter((each) => each !== protocol);
  let tls = `if it serves TLS, ${turnTlsOn(config)}`;
  if (tls_cert !== undefined && ca_cert !== undefined) tls = 'check that it trusts "tls_cert"';
  else if (ca_cert !== undefined)
    tls = 'if it asks for a TLS client certificate, give the backend "tls_cert" and "tls_key"';
  const others =
    protocol === 'restful' || protocol === 'mcp'
      ? ''
      : `; if it serves ${other} or ${third}, give the backend "protocol: ${other}" or "protocol: ${third}"`;
  return certificateHint(config, cause) || ` It has not answered over ${protocol} so far: ${tls}${others}.`;
}

/** For the answer of Go and nginx to plain HTTP on a TLS port. */
export function plainTextHint(config: BackendConfig, status: number, body: Buffer): string {
  const wantsTls =
    status === 400 && !config.ca_cert && /\bto (?:an )?HTTPS\b/.test(body.toString('latin1', 0, 512));
  return wantsTls ? ` It serves TLS: ${turnTlsOn(config)}.` : '';
}

function turnTlsOn({ target }: BackendConfig): string {
  return isUrl(target) ? 'write its URL with https://' : 'give the backend "ca_cert"';
}

function certificateHint({ tls_cert }: BackendConfig, cause: unknown): string {
  if (!CERTIFICATE_ALERT.test((cause as NodeJS.ErrnoException | undefined)?.code ?? '')) return '';
  return tls_cert === undefined
    ? ' It asks for a TLS client certificate: give the backend "tls_cert" and "tls_key".'
    : ' It refused the TLS client certificate in "tls_cert".';
}
