import type { Caller } from '../auth/caller.ts';
import type { Change } from '../method/changes.ts';
import type { Catalog } from './catalog.ts';
import { requestText, type Params } from '../transport/mcp/messages.ts';

/** What a change is about. A later change of the same subject makes it needless. */
export const subjectOf = (change: Change): string => ('uri' in change ? `:${change.uri}` : change.list);

/** The notification that tells a subscriber of a change, if it may hear of it. */
export function noticeOf(
  change: Change,
  catalog: Catalog,
  caller: Caller | undefined,
  _meta?: Params,
): string | undefined {
  if ('uri' in change) {
    // The caller's token, or the resource's scopes, may have changed since it subscribed.
    const resource = catalog.match(change.uri)?.resource;
    return resource === undefined || (resource.isVisibleTo(caller) && resource.allows(caller))
      ? requestText('notifications/resources/updated', { uri: change.uri, _meta })
      : undefined;
  }
  const list = `${change.list}s` as const;
  const offered = list === 'resources' ? catalog.offersResources : catalog.offers(list);
  return offered ? requestText(`notifications/${list}/list_changed`, _meta && { _meta }) : undefined;
}
