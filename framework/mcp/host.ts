// What a client is listed, by whether it shows MCP Apps.
import { relayedOf } from '../method/relayed.ts';
import type { ServedMethod } from '../method/served-method.ts';
import { declaresApps, isAppOnly } from '../transport/mcp/apps.ts';
import { shownOptions } from './listing.ts';
import type { Operation } from './operation.ts';

/**
 * Without sessions, nothing is known of a client from before 2026-07-28. It is taken to show Apps if its revision has
 * `_meta` in lists, since a host refuses a view's call of a tool that it was not listed.
 */
export function showsApps({ session, client, revision }: Operation): boolean {
  return session && session.scope === undefined ? revision.listMeta : declaresApps(client.capabilities);
}

/** Whether a tool is listed to hosts with Apps alone. A `meta.ui` that its author wrote by hand is listed to all. */
export function needsApps(method: ServedMethod): boolean {
  const { definition } = method;
  return (
    definition.kind === 'tool' &&
    (definition.app !== undefined || relayedOf(definition) !== undefined) &&
    isAppOnly(shownOptions(method).meta)
  );
}
