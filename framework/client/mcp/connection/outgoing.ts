// What a request needs in an upstream's revision: its `_meta` and capabilities.
import { isObject } from '../../../codec/json.ts';
import type { UpstreamConfig } from '../../../config/schema/upstream.ts';
import { version } from '../../../runtime/package.ts';
import { wasNumber } from '../../../schema/numbers.ts';
import { APPS_EXTENSION } from '../../../transport/mcp/apps.ts';
import type { Params } from '../../../transport/mcp/messages.ts';
import { META, TASKS_EXTENSION, type Revision } from '../../../transport/mcp/revisions.ts';
import { CREDENTIAL } from '../../client-call.ts';
import type { UpstreamRequest } from '../connection.ts';
import { KINDS } from '../party.ts';
import { passages } from '../rounds.ts';

type Relay = UpstreamConfig['relay'];

/** Keys that describe one hop: those under MCP's own prefixes, and the progress token. */
const OF_ONE_HOP = /^(?:[^./]+\.(?:modelcontextprotocol|mcp)[./]|progressToken$|__proto__$)/i;

export const clientInfo = (): Params => ({ name: 'mcp-berth', version: version() });

/** All that `relay` lists, in the form of `revision`, and Apps: a server may offer views only to a host that declares them. */
export function relayedCapabilities(relay: Relay, revision: Revision): Params {
  const all = {
    elicitation: revision.urlElicitation ? { form: {}, url: {} } : revision.elicitation ? {} : undefined,
    sampling: revision.samplingTools ? { tools: {}, context: {} } : {},
    roots: {},
  };
  return { ...Object.fromEntries(relay.map((kind) => [kind, all[kind]])), extensions: APPS_EXTENSION };
}

/** For a request of the connection's own in 2026-07-28. */
export function ownParams(params: Params, revision: Revision): Params {
  return {
    ...params,
    _meta: {
      [META.version]: revision.name,
      [META.clientInfo]: clientInfo(),
      [META.capabilities]: { extensions: APPS_EXTENSION },
    },
  };
}

/** `progressToken` is used if the caller wants progress. */
export function paramsOf(
  request: UpstreamRequest,
  revision: Revision,
  relay: Relay,
  progressToken: number,
): Params {
  const { params, call, party } = request;
  let meta: Params | undefined;
  // The `_meta` of a class's own caller is not meant for the upstream.
  if (call?.parent && passages.has(call.parent))
    meta = passedOn(call.meta, meta, call.served?.incoming.generation.config.auth?.header?.toLowerCase());
  if (isObject(params['_meta'])) meta = passedOn(params['_meta'], meta);
  // The trace context, and what a class or a client filter has added.
  for (const key in call?.metadata)
    if (typeof call.metadata[key] === 'string' && !OF_ONE_HOP.test(key))
      (meta ??= {})[key] = call.metadata[key];
  if (party?.wantsProgress) (meta ??= {})['progressToken'] = progressToken;
  if (revision.stateless) {
    meta ??= {};
    meta[META.version] = revision.name;
    meta[META.clientInfo] = clientInfo();
    meta[META.capabilities] = capabilitiesOf(request, revision, relay);
    meta[META.logLevel] = party?.logLevel;
  }
  if (!revision.stateless && ('inputResponses' in params || 'requestState' in params))
    return { ...params, _meta: meta, inputResponses: undefined, requestState: undefined };
  return meta === undefined && params['_meta'] === undefined ? params : { ...params, _meta: meta };
}

function passedOn(from: Readonly<Params>, to: Params | undefined, tokenHeader?: string): Params | undefined {
  for (const key in from) {
    if (OF_ONE_HOP.test(key) || CREDENTIAL.test(key) || key.toLowerCase() === tokenHeader) continue;
    (to ??= {})[key] =
      wasNumber(from, key) && /^-?\d+$/.test(from[key] as string) ? BigInt(from[key] as string) : from[key];
  }
  return to;
}

function capabilitiesOf(
  { method, party, asTask }: UpstreamRequest,
  revision: Revision,
  relay: Relay,
): Params {
  // The server's own lists are shown to every caller, so they should hold all that any may use.
  const isList = method.endsWith('/list');
  if (party === undefined && isList) return relayedCapabilities(relay, revision);
  const declared: Params = { ...party?.capabilities, tasks: undefined };
  for (const kind of KINDS.values()) if (!relay.includes(kind)) declared[kind] = undefined;
  const { extensions } = declared;
  // A tool is told what its own caller can show, and may give that one more text.
  const isForViews = isList || method === 'resources/read';
  if (isObject(extensions) || asTask || isForViews) {
    const own = isObject(extensions) ? extensions : undefined;
    declared['extensions'] = {
      ...(isForViews && APPS_EXTENSION),
      ...own,
      [TASKS_EXTENSION]: asTask ? {} : undefined,
    };
  }
  return declared;
}
