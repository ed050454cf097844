// What a backend's `credentials` send, and which of those texts are secret.
import { isSecretKey, SECRET_HINT } from '../redact/secrets.ts';
import type { Config } from './config.ts';
import type { CredentialsConfig, OAuthConfig } from './schema/credentials.ts';

/** Fixed values that grant nothing, and that a reply or a log line may well hold. */
const HARMLESS = /^(?:accept(?:-\w+)?|content-type|user-agent|prefer|(?:.*[-_.])?(?:api)?version)$/i;
/** Names for whom or where a request is, whose values replies repeat and arguments need. */
const OF_AN_ID =
  /(?:org|organi[sz]ation|tenant|project|account|workspace|team|region)(?:[-_.]?(?:id|name))?$/i;
/** A number, or words such as `metric`, `us-east-1` and `Europe/Berlin`. A key has longer or more mixed runs. */
const PLAIN = /^(?:\d+|(?!\d)(?:(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,8}|\d{1,4})(?:[-_ .,/@]+|$)){1,6})$/;
/** A user name of this length is a key if its password is not, as in GitHub's `KEY:x-oauth-basic`. */
const KEY_AS_USER = /^[^@]{20,}$/;
/** As in `Token token=KEY` and `Key id="1", secret="KEY"`. */
const PARAMETER = /([\w-]+)="?([^\s",;=][^\s",;]*)/g;
/** Headers that trace one request. */
const OF_ONE_REQUEST = /(?:request|correlation|trace|span)[-_]?id$|^(?:x-)?b3\b|^trace(?:parent|state)$/i;
const SCHEME = /^[a-z][\w-]* +(?=\S)/i;

export const base64 = (text: string): string => Buffer.from(text).toString('base64');

export const basicPair = ({ username, password = '' }: NonNullable<CredentialsConfig['basic']>): string =>
  `${username}:${password}`;

/** RFC 6749 encodes each part before they are joined. */
export const clientPair = (client: Pick<OAuthConfig, 'client_id' | 'client_secret'>): string =>
  [client.client_id, client.client_secret].map(percentEncoded).join(':');

/** A lone surrogate would make `encodeURIComponent` throw. */
export const percentEncoded = (text: string): string => encodeURIComponent(Buffer.from(text).toString());

export const isForEachCaller = (oauth: OAuthConfig | undefined): boolean =>
  oauth !== undefined && oauth.grant !== 'client_credentials';

/** The forwarded headers that may tell a backend who calls, in lower case. */
export const personalHeaders = ({ forward_headers }: CredentialsConfig): string[] =>
  forward_headers.filter((name) => !OF_ONE_REQUEST.test(name)).map((name) => name.toLowerCase());

/** Whether what a backend is shown differs by caller. */
export const isPersonal = (credentials: CredentialsConfig | undefined): boolean =>
  credentials !== undefined &&
  (isForEachCaller(credentials.oauth) || personalHeaders(credentials).length > 0);

const credentialsIn = ({ client }: Config): CredentialsConfig[] =>
  client.service.flatMap(({ credentials }) => credentials ?? []);

export const exchangesTokens = (config: Config): boolean =>
  credentialsIn(config).some(({ oauth }) => isForEachCaller(oauth));

/** Those that any backend of the file gets, in lower case. */
export const forwardedHeaders = (config: Config): string[] =>
  credentialsIn(config).flatMap(({ forward_headers }) => forward_headers.map((name) => name.toLowerCase()));

/** Whether its backends need something of a caller's request that must not be readable on its way to another replica. */
export const needsSealing = (config: Config): boolean =>
  exchangesTokens(config) || forwardedHeaders(config).some(isSecretKey);

/** Splits `name=value`. */
function halves(pair: string, separator: string): [string, string] {
  const at = pair.indexOf(separator);
  return at === -1 ? [pair, ''] : [pair.slice(0, at), pair.slice(at + 1)];
}

/** Those of `cookies`, and those of a `Cookie` among `headers`. */
export function cookiesOf({ headers, cookies }: CredentialsConfig): [string, string][] {
  const line = Object.entries(headers).find(([name]) => name.toLowerCase() === 'cookie')?.[1] ?? '';
  const pairs = line.split(';').map((pair) => pair.trim());
  return [...pairs.filter(Boolean).map((pair) => halves(pair, '=')), ...Object.entries(cookies)];
}

/** Each secret, and each part or encoding of one that would serve a thief as well. */
export function secretsOf(credentials: CredentialsConfig): string[] {
  const { headers, query, basic, oauth, not_secret } = credentials;
  const shown = new Set(not_secret.map((name) => name.toLowerCase()));
  const secret = (entries: [string, string][]): string[] =>
    entries.flatMap(([name, value]) =>
      isHarmless(name, value) || shown.has(name.toLowerCase()) ? [] : value,
    );
  const found = [
    ...secret(Object.entries(headers)).flatMap(inHeader),
    ...secret([...Object.entries(query), ...cookiesOf(credentials)]),
    ...(basic ? inBasic(basicPair(basic)) : []),
    ...(oauth ? [oauth.client_secret, base64(clientPair(oauth))] : []),
    ...Object.entries(oauth?.params ?? {}).flatMap(([name, value]) => (isSecretParam(name) ? value : [])),
  ];
  return [...new Set(found.flatMap((text) => [text, formEncoded(text)]))].filter(Boolean);
}

/** Hiding such a value would spoil every result that has it. */
const isHarmless = (name: string, value: string): boolean =>
  HARMLESS.test(name) ||
  (!SECRET_HINT.test(`${name} ${value}`) && (OF_AN_ID.test(name) || PLAIN.test(value)));

const isSecretParam = (name: string): boolean => isSecretKey(name) || name.endsWith('assertion');

const formEncoded = (text: string): string => new URLSearchParams({ '': text }).toString().slice(1);

function inHeader(value: string): string[] {
  const token = value.replace(SCHEME, '');
  const pair = /^basic /i.test(value) ? Buffer.from(token, 'base64').toString() : '';
  const parts = [...token.matchAll(PARAMETER)].flatMap(([, name, part]) =>
    SECRET_HINT.test(name!) ? part! : [],
  );
  return [value, token, ...parts, ...(pair.includes(':') ? inBasic(pair) : [])];
}

function inBasic(pair: string): string[] {
  const [username, password] = halves(pair, ':');
  const isKey = password.length <= 1 || (password.length < 16 && KEY_AS_USER.test(username));
  return [base64(pair), base64(pair).replace(/=+$/, ''), password, isKey ? username : ''];
}
