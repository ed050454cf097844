import type { ClientInfo, ClientLogLevel } from '../call/context.ts';
import { isObject } from '../codec/json.ts';
import { APPS_EXTENSION, declaresApps } from '../transport/mcp/apps.ts';
import { invalidParams, noRoomToSubscribe } from '../transport/mcp/errors.ts';
import type { Subscriber } from './fan-out.ts';
import type { Revision } from '../transport/mcp/revisions.ts';
import type { Reader } from './updates/reader.ts';
import type { UpdateQueue } from './updates/update-queue.ts';

export { LOG_LEVELS } from '../transport/mcp/messages.ts';

export const MAX_SUBSCRIPTIONS = 1000;
const MAX_CAPABILITIES_LENGTH = 2048;

/** What is known of a client from before 2026-07-28, on any transport. */
export interface Session {
  /** Request ids are unique within it. Without one, nothing can be cancelled, asked or pushed. */
  readonly scope: string | undefined;
  readonly revision: Revision;
  readonly client: ClientInfo;
  readonly level: ClientLogLevel | undefined;
  initialize(revision: Revision, client: ClientInfo): void | Promise<void>;
  setLevel(level: ClientLogLevel): void | Promise<void>;
  /** Before `setSubscribed`, for an upstream's resource: has it watched as `reader`, unless the transport sees to that. */
  watch?(uri: string, reader: Reader): void;
  /** After `setSubscribed`: waits until its upstream watches it. Never rejects. */
  untilWatched(uri: string): Promise<void> | undefined;
  /** `guarded` says that its updates go only to a caller who may read it, which is not known yet. */
  setSubscribed(uri: string, subscribed: boolean, guarded?: boolean): void | Promise<void>;
  /** After `setSubscribed`: finds out whether `reader` may read it now, so that it hears of a deletion. Never rejects. */
  checkSubscription(uri: string, reader: Reader): Promise<void>;
}

export function describeClient(revision: Revision, info: unknown, capabilities: unknown): ClientInfo {
  const short = (value: unknown): string | undefined =>
    typeof value === 'string' ? value.slice(0, 100) : undefined;
  return {
    revision: revision.name,
    name: isObject(info) ? short(info['name']) : undefined,
    version: isObject(info) ? short(info['version']) : undefined,
    capabilities: (isObject(capabilities) ? capabilities : {}) as ClientInfo['capabilities'],
  };
}

/** Keeps a session small: of a long list of capabilities, those that the protocol acts on. */
export function compact(client: ClientInfo): ClientInfo {
  if (JSON.stringify(client.capabilities).length <= MAX_CAPABILITIES_LENGTH) return client;
  const kept = Object.entries({
    roots: [],
    sampling: ['tools', 'context'],
    elicitation: ['form', 'url'],
  }).flatMap(([name, parts]) => {
    const declared = client.capabilities[name];
    return declared
      ? [[name, Object.fromEntries(parts.flatMap((part) => (declared[part] ? [[part, {}]] : [])))]]
      : [];
  });
  if (declaresApps(client.capabilities)) kept.push(['extensions', APPS_EXTENSION]);
  return { ...client, capabilities: Object.fromEntries(kept) as ClientInfo['capabilities'] };
}

export function refuseMoreSubscriptions(count: number): void {
  if (count >= MAX_SUBSCRIPTIONS)
    throw invalidParams(`A client may subscribe to ${MAX_SUBSCRIPTIONS} resources at most.`);
}

/** The session of a connection, which lives in this process. With no scope, it lasts for one request. */
export class LocalSession implements Session {
  client: ClientInfo;
  level: ClientLogLevel | undefined;
  initialized = false;

  constructor(
    readonly scope: string | undefined,
    public revision: Revision,
    private readonly subscriber?: Subscriber,
    private readonly updates?: UpdateQueue,
  ) {
    this.client = describeClient(revision, undefined, undefined);
  }

  initialize(revision: Revision, client: ClientInfo): void {
    this.revision = revision;
    // Nothing can be asked of a client whose answer could not be matched to it.
    this.client = this.scope === undefined ? { ...client, capabilities: {} } : client;
    this.initialized = true;
  }

  setLevel(level: ClientLogLevel): void {
    this.level = level;
  }

  setSubscribed(uri: string, subscribed: boolean): void {
    const { subscriber } = this;
    if (!subscribed) this.updates?.unsubscribed(uri);
    if (!subscriber || !subscribed) return subscriber?.unsubscribe(uri);
    if (!subscriber.uris.has(uri)) refuseMoreSubscriptions(subscriber.uris.size);
    if (!subscriber.subscribe(uri)) throw noRoomToSubscribe();
  }

  untilWatched(uri: string): Promise<void> | undefined {
    return this.subscriber?.upstreams?.inPlace([uri]);
  }

  async checkSubscription(uri: string): Promise<void> {
    await this.updates?.subscribed([uri]);
  }
}
