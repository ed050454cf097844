import { isObject } from '../../codec/json.ts';
import type { Change } from '../../method/changes.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import { invalidParams, invalidRequest, noRoomToSubscribe } from '../../transport/mcp/errors.ts';
import { requestText, type Params } from '../../transport/mcp/messages.ts';
import { noticeOf, subjectOf } from '../notices.ts';
import type { Operation } from '../operation.ts';
import { META } from '../../transport/mcp/revisions.ts';
import { MAX_SUBSCRIPTIONS, refuseMoreSubscriptions } from '../session.ts';
import { currentReader, type Reader } from '../updates/reader.ts';
import { UpdateQueue } from '../updates/update-queue.ts';
import type { Handler } from './handler.ts';

interface Honoured {
  toolsListChanged?: true;
  promptsListChanged?: true;
  resourcesListChanged?: true;
  resourceSubscriptions?: string[];
}

/** The characters of URIs that are matched before other callers get a turn. */
const AT_ONCE = 65_536;

const lengthOf = (uri: unknown): number => (typeof uri === 'string' ? uri.length : 0);

export const listen: Handler = {
  only: 'stateless',
  kind: 'long-lived',
  needs(catalog, { notifications }, caller) {
    const uris = isObject(notifications) ? notifications['resourceSubscriptions'] : undefined;
    if (!Array.isArray(uris)) return [];
    // This cannot wait. `run` checks the scopes of every URI.
    let length = 0;
    return uris
      .slice(0, MAX_SUBSCRIPTIONS)
      .filter((uri) => (length += lengthOf(uri)) <= AT_ONCE)
      .flatMap((uri) => catalog.resource(uri, caller)?.resource ?? []);
  },
  async run(operation, { notifications }: Params) {
    const { endpoint, catalog, call, reply, request } = operation;
    if (!isObject(notifications)) throw invalidParams('notifications must be an object.');
    const asked = notifications['resourceSubscriptions'] ?? [];
    if (!Array.isArray(asked)) throw invalidParams('resourceSubscriptions must be a list of URIs.');
    refuseMoreSubscriptions(asked.length - 1);
    const uris: string[] = [];
    const guarded: string[] = [];
    let length = 0;
    for (const uri of asked as string[]) {
      if ((length += lengthOf(uri)) > AT_ONCE) {
        length = 0;
        await endOfTurn();
        if (call.aborted) throw call.aborted;
      }
      const resource = catalog.resource(uri, call.caller)?.resource;
      const denial = resource?.denial(call.caller);
      if (denial) throw denial;
      if (resource) uris.push(uri);
      if (resource && endpoint.readChecks.guards(resource)) guarded.push(uri);
    }

    const taskIds = notifications['taskIds'] ?? undefined;
    const tasks =
      taskIds === undefined ? undefined : await endpoint.tasks?.wire.subscriptions.add(operation, taskIds);
    const honoured = { ...honour(operation, notifications, uris), ...(tasks && { taskIds: tasks.ids }) };
    const stays = Object.keys(honoured).length > 0;
    const refusal = stays && endpoint.streamRefusal();
    if (refusal) throw refusal;

    const _meta = { [META.subscription]: request.id };
    const send = (change: Change): void => {
      const notice = noticeOf(change, endpoint.catalog, call.caller, _meta);
      if (notice && !operation.finished) reply.send(notice, 'change');
    };
    const reader = currentReader(call.incoming, operation.client, operation.scope, request.meta);
    const updates = honoured.resourceSubscriptions && checkedUpdates(operation, reader, send);
    /** Nothing may come before the acknowledgement. There is one change here at most for each list and URI. */
    let early = honoured.resourceSubscriptions && new Map<string, Change>();
    const hear = (change: Change): void => {
      if ('list' in change && !honoured[`${change.list}sListChanged`]) return;
      if (early) early.set(subjectOf(change), change);
      else if (updates) updates.add(change);
      else send(change);
    };
    const subscriber = endpoint.fanOut.add(hear, reader);
    call.onEnd(() => {
      subscriber.close();
      updates?.close();
    });
    if (honoured.resourceSubscriptions?.some((uri) => !subscriber.subscribe(uri))) throw noRoomToSubscribe();
    // Held from here, so that streams which wait for their checks count towards `max_streams`.
    const ended =
      stays &&
      new Promise((resolve) =>
        call.onEnd(
          endpoint.holdStream('listen', call.incoming, () => resolve({ _meta }), call.transport === 'sse'),
        ),
      );
    if (updates || subscriber.upstreams) {
      await Promise.all([updates?.subscribed(guarded), subscriber.upstreams?.inPlace(uris)]);
      if (call.aborted) throw call.aborted;
    }
    if (subscriber.upstreams && !endpoint.service.changes.isInjected) {
      for (const uri of uris) if (subscriber.upstreams.isInVain(uri)) subscriber.unsubscribe(uri);
      honoured.resourceSubscriptions = uris.filter((uri) => subscriber.uris.has(uri));
      if (subscriber.uris.size === 0) delete honoured.resourceSubscriptions;
    }

    const acknowledgement = requestText('notifications/subscriptions/acknowledged', {
      _meta,
      notifications: honoured,
    });
    if (!reply.send(acknowledgement, 'long-lived'))
      throw invalidRequest('The client must accept text/event-stream.', 406);
    // A stream of its own shows its end by closing. One that shares a channel must say so, unless the client ended it.
    if (call.transport !== 'streamable') {
      const farewell = requestText('notifications/cancelled', { _meta, requestId: request.id });
      call.onEnd(() => call.errorType === 'cancelled' || reply.send(farewell, 'change'));
    }
    const missed = [...(early?.values() ?? [])].sort((a, b) => a.seq - b.seq);
    early = undefined;
    missed.forEach(hear);
    const tasksEnded = tasks?.push(_meta);
    const subjects = Object.keys(honoured).length;
    // A stream for tasks alone has nothing more to say once they have ended.
    if (tasksEnded && subjects === 1) return Promise.race([ended, tasksEnded.then(() => ({ _meta }))]);
    return subjects > 0 ? ended : { _meta };
  },
};

function checkedUpdates(
  { endpoint }: Operation,
  reader: () => Reader,
  send: (change: Change) => void,
): UpdateQueue | undefined {
  if (!endpoint.readChecks.needed) return undefined;
  return new UpdateQueue(endpoint, {
    entitlements: new Map(),
    reader,
    isSubscribed: () => true,
    send,
  });
}

/** The part of a request that can ever be delivered. */
function honour({ endpoint, catalog }: Operation, wanted: Params, uris: string[]): Honoured {
  const resources = catalog.offersResources;
  return {
    ...(wanted['toolsListChanged'] === true && { toolsListChanged: true }),
    ...(wanted['promptsListChanged'] === true && catalog.offers('prompts') && { promptsListChanged: true }),
    ...(wanted['resourcesListChanged'] === true && resources && { resourcesListChanged: true }),
    ...(uris.length > 0 && endpoint.service.changes.used && { resourceSubscriptions: uris }),
  };
}
