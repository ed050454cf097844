// Whether a subscriber may read a resource. Only its method and filters know, so the read is run as that subscriber.
import type { RunningCall } from '../../call/call.ts';
import { Code, frameworkError, messageOf, type RpcError } from '../../errors/rpc-error.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { Timer } from '../../runtime/timers.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Params, Request } from '../../transport/mcp/messages.ts';
import { findResource, notFound, readResource } from '../methods/resources.ts';
import { Operation, type Reply } from '../operation.ts';
import { ASSUMED, REVISIONS } from '../../transport/mcp/revisions.ts';
import { LocalSession } from '../session.ts';
import type { Reader } from './reader.ts';

/** Its label in metrics, where its failures must not count as those of clients' reads. */
const ROUTE = 'subscription-check';
/** For a service with no `timeout`. */
const TIME_LIMIT = 30_000;

/**
 * `absent` is any failure that a deleted resource may cause, and `refused` one that is about the caller. `asks` needed
 * an answer from the client. `failed` says nothing of access, so it is worth another try. `threw` is an error that is
 * no `RpcError`: a database that is down, or one that has no such row.
 */
export type Verdict = 'readable' | 'absent' | 'refused' | 'asks' | 'failed' | 'threw';

export interface Trial {
  verdict: Verdict;
  /** Why it failed, fit for the log. */
  problem?: string | undefined;
  /** After a timeout: settles when its filters and its method have really ended. */
  rest?: Promise<unknown> | undefined;
}

const NOBODY: Reply = { send: () => false, finish: () => undefined };

/** An operation with no client behind it. */
class Unattended extends Operation {
  asked = false;

  override elicit = (): Promise<never> => this.#refuse();
  override sample = (): Promise<never> => this.#refuse();
  override roots = (): Promise<never> => this.#refuse();
  override relayQuestion = (): Promise<never> => this.#refuse();

  #refuse(): Promise<never> {
    this.asked = true;
    const refusal = Promise.reject(
      frameworkError(Code.Validation, 'A subscription check has nobody to ask.'),
    );
    refusal.catch(() => undefined);
    return refusal;
  }
}

/** The conversation of a call that the server makes as a subscriber. */
export function unattended(
  endpoint: Endpoint,
  call: RunningCall,
  { client, meta, scope }: Reader,
  method: string,
  params: Params,
): Unattended {
  const request: Request = { type: 'request', id: 0, method, params, meta, text: undefined };
  const session = new LocalSession(undefined, REVISIONS.get(client.revision) ?? ASSUMED);
  session.initialize(session.revision, client);
  return new Unattended(endpoint, call, request, session, scope, session.revision, NOBODY);
}

/** Runs the read, or the resource's `watchable`, as a call whose result goes nowhere. It never rejects. */
export function trialRead(endpoint: Endpoint, reader: Reader, uri: string): Promise<Trial> {
  const { service } = endpoint;
  const incoming = service.receive(reader, false);
  const target = endpoint.catalog.resource(uri, reader.caller)?.resource;
  // A filter that caches reads must not see one with no contents, so `watchable` runs as a subscription.
  const reads = typeof target?.definition.watchable !== 'function';
  const method = reads ? 'resources/read' : 'resources/subscribe';

  return new Promise((resolve) => {
    let operation: Unattended | undefined;
    service.pipeline.run(incoming, {
      protocol: 'mcp',
      method,
      route: ROUTE,
      target,
      logged: true,
      decode(call: RunningCall) {
        operation = unattended(endpoint, call, reader, method, { uri });
        call.conversation = operation;
        call.isSubscriptionCheck = true;
        if (service.config.timeout <= 0) limitTime(call);
        return operation.request.params;
      },
      invoke: (params) =>
        reads ? readResource.run(operation!, params) : askWatchable(operation!, params as Params),
      respond(value) {
        if (reads && (value === undefined || value === null)) throw notFound(operation!, uri);
        resolve({ verdict: 'readable' });
      },
      fail(error) {
        const { call, asked } = operation ?? {};
        resolve({
          verdict: asked ? 'asks' : verdictOf(error),
          problem: call?.redact(messageOf(error.cause ?? error)),
          rest: call?.aborted && Promise.allSettled([call.chain, call.work]),
        });
      },
    });
  });
}

function limitTime(call: RunningCall): void {
  const timer = new Timer(TIME_LIMIT, () =>
    call.abort(frameworkError(Code.Timeout, `The call timed out after ${TIME_LIMIT} ms.`)),
  );
  call.onEnd(() => timer.cancel());
}

async function askWatchable(operation: Operation, params: Params): Promise<object> {
  const { resource, variables, uri } = findResource(operation, params);
  if (await isWatchable(resource, variables, operation.call)) return {};
  throw notFound(operation, uri);
}

async function isWatchable(
  resource: ServedMethod<'resource'>,
  variables: object,
  call: RunningCall,
): Promise<boolean> {
  const { definition, rules } = resource;
  // A filter may have changed the URI to that of another resource.
  if (!resource.allows(call.caller)) return false;
  if (typeof definition.watchable !== 'function') return definition.watchable === true;
  const checked = rules.input ? await rules.input.check(variables) : { value: variables };
  if (checked.problem !== undefined) return false;
  const verdict: unknown = await definition.watchable(definition as never, checked.value, call);
  if (verdict === true || !verdict) return verdict === true;
  throw new TypeError(`watchable must return true or false, and returned a value of type ${typeof verdict}.`);
}

const REFUSALS = new Set<number | undefined>([Code.Auth, 401, 403]);
const PASSING = new Set<number>([
  Code.Timeout,
  Code.Overload,
  Code.RateLimited,
  Code.FullLinkTimeout,
  Code.System,
  -32603,
]);

function verdictOf({ code, type, status, retryAfter }: RpcError): Verdict {
  if (REFUSALS.has(code) || REFUSALS.has(status)) return 'refused';
  if (code === Code.Unknown) return 'threw';
  const isBackend = type !== 'business' && code >= 100 && code < 200;
  const isBusy = [code, status ?? 0].some((given) => given === 429 || (given >= 500 && given <= 504));
  return PASSING.has(code) || isBackend || isBusy || retryAfter !== undefined ? 'failed' : 'absent';
}
