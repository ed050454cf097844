// Rules that span several keys of a backend's `credentials`. No message quotes a value.
import { chooseFrom } from '../errors/suggest.ts';
import { isLoopback } from './addresses.ts';
import type { BackendConfig, ServiceConfig } from './config.ts';
import { cookiesOf, isForEachCaller } from './credential-values.ts';
import type { Place, Report } from './place.ts';
import { jwtIssuers, jwtSections, TENANT } from './schema/auth.ts';
import type { CredentialsConfig, OAuthConfig } from './schema/credentials.ts';

/** The protocols that send credentials. */
const PROTOCOLS = ['restful', 'mcp'];

const NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HOP_BY_HOP =
  /^(?:connection|keep-alive|proxy-connection|te|trailer|transfer-encoding|upgrade|expect)$/i;
const OF_THE_REQUEST = /^(?:host|accept-encoding|content-(?:length|type|encoding))$/i;
const OF_MCP = /^(?:accept|last-event-id|mcp-(?:session-id|protocol-version|method|name|param-.*))$/i;
/** What a caller may not send on, and why. */
const NOT_FORWARDED: [RegExp, string][] = [
  [/^(?:(?:proxy-)?authorization|cookie|dpop|trpc-trans-info)$/i, "may hold the caller's own credentials"],
  [HOP_BY_HOP, 'is for one connection alone'],
  [OF_THE_REQUEST, "is set for each of the backend's requests"],
  [/^(?:mcp-.*|last-event-id)$/i, 'belongs to the MCP session'],
  [
    /^x-(?:(?:http-)?method(?:-override)?|(?:original|rewrite)-url)$/i,
    'would let a caller choose the operation',
  ],
];
/** The fields of a token request that other keys give. */
const OWN_FIELDS = /^(?:grant_type|client_id|client_secret|scope|audience|resource|subject_token|assertion)$/;
/** As a shell would take it. */
const BARE_VARIABLE = /(?:^|[ =:])\$[A-Z_][A-Z\d_]*(?:$|[ ;,])/;
const NO_BREAK = 'Remove it. A file that holds a secret must have one line.';

export function checkCredentials(
  { credentials, protocol, command, target = '' }: BackendConfig,
  services: readonly ServiceConfig[],
  backend: Place,
  report: Report,
): void {
  if (credentials === undefined) return;
  const place = backend.at('credentials');
  if (!PROTOCOLS.includes(protocol)) {
    const fix = `Write \`protocol: ${PROTOCOLS[0]}\`, or remove \`credentials\` and let a client filter set metadata.`;
    return report(
      place,
      `the protocol ${protocol} sends no credentials, so these are IGNORED`,
      fix,
      'warning',
    );
  }
  if (protocol === 'mcp' && command !== undefined) {
    const fix = 'Give the program its keys in `env`, and remove `credentials`.';
    return report(place, 'a program that is started with `command` is sent no credentials', fix);
  }
  for (const name of protocol === 'mcp' ? Object.keys(credentials.headers) : []) {
    if (OF_MCP.test(name))
      report(
        place.at('headers', name),
        "this header is set for each of the backend's requests",
        'Remove it.',
      );
  }
  checkFixed(credentials, place, report);
  checkForwarded(credentials, services, place, report);
  checkClashes(credentials, place, report);
  const { headers, query, basic, oauth, forward_headers, not_secret } = credentials;
  if (oauth) checkOAuth(oauth, place.at('oauth'), report);
  if (oauth && isForEachCaller(oauth)) checkExchange(oauth, services, place.at('oauth'), report);
  if (place.faulty) return;

  const named = Object.keys({ ...headers, ...query, ...Object.fromEntries(cookiesOf(credentials)) });
  for (const [i, name] of not_secret.entries()) {
    if (named.some((one) => one.toLowerCase() === name.toLowerCase())) continue;
    const message = 'no header, query value or cookie here has this name';
    report(place.at('not_secret', i), message, chooseFrom(name, named), 'warning');
  }
  if (named.length + forward_headers.length === 0 && !basic && !oauth) {
    const fix = 'Check that no variable is empty: a key with an empty value is left out.';
    report(place, 'there is nothing to send', fix, 'warning');
  } else if (/^http:/i.test(target) && URL.canParse(target) && !isLoopback(new URL(target).hostname)) {
    const message = 'over plain http, anyone on the way can read the credentials';
    report(backend.at('target'), message, 'Use https.', 'warning');
  }
}

function checkFixed(
  { headers, query, cookies, basic }: CredentialsConfig,
  place: Place,
  report: Report,
): void {
  for (const [name, value] of Object.entries(headers)) {
    const at = place.at('headers', name);
    if (!NAME.test(name)) report(at, 'this is not the name of a header', 'Write it with no space or colon.');
    else if (HOP_BY_HOP.test(name) || OF_THE_REQUEST.test(name))
      report(at, "this header is set for each of the backend's requests", 'Remove it.');
    else if (checkValue(value, at, report)) {
      if (value !== value.trim())
        report(
          at,
          'the value begins or ends with a space',
          'Remove it, and check that no variable is empty.',
        );
      else if (/[^\t -~]/.test(value))
        report(at, 'the value has a character that is not ASCII', 'Encode it as the API asks.');
      else if (name.toLowerCase() === 'cookie' && !/^(?:[^=;]+=[^;]*(?:;|$))+$/.test(value))
        report(at, 'the value is not a list of name=value', 'Write each cookie under `cookies`.');
    }
  }
  for (const [name, value] of Object.entries(query)) checkValue(value, place.at('query', name), report);
  for (const [name, value] of Object.entries(cookies)) {
    const at = place.at('cookies', name);
    if (!NAME.test(name)) report(at, 'this is not the name of a cookie', 'Write it with no space, = or ;.');
    else if (checkValue(value, at, report) && /[^!-~]|;/.test(value))
      report(at, 'the value has a space, a ; or a character that is not ASCII', 'Encode it as the API asks.');
  }
  for (const [key, value = ''] of Object.entries(basic ?? {}))
    checkValue(value, place.at('basic', key), report);
  if (basic?.username.includes(':'))
    report(
      place.at('basic', 'username'),
      'a user name cannot have a colon',
      'Put what follows it in `password`.',
    );
}

/** Reports what is wrong with any kind of value. False if that is an error. */
function checkValue(value: string, place: Place, report: Report): boolean {
  if (!place.hasVariable && place.secrets.length === 0 && BARE_VARIABLE.test(value))
    report(place, 'a $NAME here is sent as it is written', 'A variable is written ${NAME}.', 'warning');
  const [found] = /[\0-\x08\n-\x1f\x7f]/.exec(value) ?? [];
  if (found === undefined) return true;
  report(place, `the value has a ${/[\r\n]/.test(found) ? 'line break' : 'control character'}`, NO_BREAK);
  return false;
}

function checkForwarded(
  { forward_headers }: CredentialsConfig,
  services: readonly ServiceConfig[],
  place: Place,
  report: Report,
): void {
  for (const [i, name] of forward_headers.entries()) {
    const at = place.at('forward_headers', i);
    const service = services.find(({ auth }) => auth?.header?.toLowerCase() === name.toLowerCase());
    const why = service
      ? `carries the tokens of ${service.name}`
      : NOT_FORWARDED.find(([pattern]) => pattern.test(name))?.[1];
    if (!NAME.test(name) || name.includes('*'))
      report(at, 'this is not the name of a header', 'List each header by its whole name.');
    else if (why) {
      const fix = 'Remove it. To call the backend as the caller, use `oauth` with `grant: token_exchange`.';
      report(
        at,
        `${name} ${why}, so it is never passed on`,
        /credentials|tokens/.test(why) ? fix : 'Remove it.',
      );
    }
  }
}

/** Two keys that set one header or cookie. */
function checkClashes(credentials: CredentialsConfig, place: Place, report: Report): void {
  const setters = new Map<string, Place>();
  const sets = (what: string, at: Place): void => {
    const first = setters.get(what);
    if (first === undefined) setters.set(what, at);
    else {
      const other = first.key.slice(place.key.length + 1);
      report(at, `\`${other}\` sets ${what} too, on ${first.seenFrom(at)}`, 'Keep one of them.');
    }
  };
  const header = (name: string): string => `the header ${name.toLowerCase()}`;
  for (const name of Object.keys(credentials.headers)) sets(header(name), place.at('headers', name));
  for (const key of ['basic', 'oauth'] as const)
    if (credentials[key]) sets(header('authorization'), place.at(key));
  for (const [i, name] of credentials.forward_headers.entries())
    if (!/^(?:authorization|cookie)$/i.test(name)) sets(header(name), place.at('forward_headers', i));
  const inHeader = cookiesOf({ ...credentials, cookies: {} }).map(([name]) => name);
  for (const name of inHeader.filter((one) => Object.hasOwn(credentials.cookies, one)))
    report(place.at('cookies', name), 'the header Cookie sets this cookie too', 'Keep one of them.');
}

function checkOAuth(oauth: OAuthConfig, place: Place, report: Report): void {
  const { token_url, resource = [], params, grant } = oauth;
  const at = place.at('token_url');
  const url = URL.canParse(token_url) ? new URL(token_url) : undefined;
  if (!url || !/^https?:\/\/[^\s/@?#]+(?:[/?][^\s#]*)?$/i.test(token_url))
    report(
      at,
      'must be an https URL with no password and no fragment',
      'Copy `token_endpoint` from the metadata.',
    );
  else if (url.protocol === 'http:' && !isLoopback(url.hostname))
    report(at, "over plain http, anyone on the way can read the client's secret and tokens", 'Use https.');
  else if (/[{}]/.test(url.host + token_url.replaceAll(TENANT, '')))
    report(at, `must have no placeholder but ${TENANT} in its path`, 'A variable is written ${NAME}.');
  else if (token_url.includes(TENANT) && !isForEachCaller(oauth))
    report(at, `one token serves all callers, so ${TENANT} has no value`, "Write the tenant's id.");

  for (const key of ['client_id', 'client_secret'] as const) checkValue(oauth[key], place.at(key), report);
  if ([resource].flat().some((uri) => !URL.canParse(uri) || /[\s#]/.test(uri)))
    report(place.at('resource'), 'must be an absolute URI with no fragment', 'For a name, use `audience`.');
  for (const name of Object.keys(params).filter((field) => OWN_FIELDS.test(field)))
    report(place.at('params', name), 'this field is set from other keys', 'Remove it, and use those.');
  if (grant === 'on_behalf_of' && oauth.scopes.length === 0 && resource.length === 0 && !place.faulty)
    report(place.at('scopes'), 'this grant needs a scope', "Add one, such as 'api://backend/.default'.");
  if (grant === 'client_credentials' && oauth.issuer !== undefined)
    report(place.at('issuer'), "this grant uses no caller's token", 'Remove it, or change `grant`.');
}

function checkExchange(
  { issuer, token_url }: OAuthConfig,
  services: readonly ServiceConfig[],
  place: Place,
  report: Report,
): void {
  const auths = services.flatMap(({ auth }) => auth ?? []);
  const sections = auths.flatMap(jwtSections);
  const introspections = auths.flatMap(({ introspection }) => introspection ?? []);
  const trusted = new Set([
    ...sections.flatMap((section) => section.issuers ?? section.issuer),
    ...introspections.map((section) => section.issuer),
  ]);
  if (trusted.size === 0) {
    const message = 'no service takes tokens of an issuer, so every call of this backend would fail';
    const fix =
      'Add `auth.jwt` or `auth.introspection`. Static tokens and the keys of a verifier are not exchanged.';
    return report(place.at('grant'), message, fix, 'warning');
  }
  if (issuer === undefined && trusted.size > 1) {
    const message =
      'the services trust several issuers, and this endpoint could use any token that it is sent';
    report(place.at('issuer'), message, `List those that it may get, of ${[...trusted].join(', ')}.`);
  }
  const known = [...trusted, ...sections.flatMap(jwtIssuers).map(({ url }) => url)];
  for (const url of [issuer ?? []].flat().filter((one) => !known.includes(one)))
    report(place.at('issuer'), 'no service trusts this issuer', chooseFrom(url, trusted), 'warning');
  const hasTenants =
    sections.some(({ tenants }) => tenants.length > 0) ||
    [...sections, ...introspections].some(({ tenant_claim }) => tenant_claim !== undefined);
  if (token_url.includes(TENANT) && !hasTenants)
    report(
      place.at('token_url'),
      `no caller has a tenant for ${TENANT}`,
      'Add `tenants` or `tenant_claim` to `auth`.',
    );
}
