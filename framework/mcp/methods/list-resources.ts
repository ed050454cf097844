import type { ServedMethod } from '../../method/served-method.ts';
import type { Catalog } from '../catalog.ts';
import { decodeCursor, encodeCursor, fingerprint, isListCursor, type ListPosition } from '../list-cursor.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { MAX_PAGE, templatePage } from '../template-page.ts';
import type { Handler } from './handler.ts';
import { cacheHints, list, listResult } from './lists.ts';

/** One request passes over this many empty pages of a template. */
const MAX_EMPTY_PAGES = 10;

type Template = ServedMethod<'resource'>;

const fixed = list('resources');
const listing = new WeakMap<Catalog, Template[]>();

/** The fixed resources, then the pages of each template that has a `list`. */
export const listResources: Handler = {
  ...fixed,
  run(operation, params: Params) {
    const { caller } = operation.call;
    const templates = templatesOf(operation.catalog).filter(
      (template) => template.existsFor(caller) && template.allows(caller),
    );
    return templates.length > 0 || isListCursor(params['cursor'])
      ? listWithData(operation, params, templates)
      : fixed.run(operation, params);
  },
};

/** In the order of their text, in which a cursor keeps its place whichever of them come and go. */
function templatesOf(catalog: Catalog): Template[] {
  let templates = listing.get(catalog);
  if (templates === undefined) {
    templates = catalog.methods.ofKind('resource').filter(({ definition }) => definition.list);
    templates.sort((a, b) => (a.definition.uri < b.definition.uri ? -1 : 1));
    listing.set(catalog, templates);
  }
  return templates;
}

async function listWithData(operation: Operation, params: Params, templates: Template[]): Promise<object> {
  const { cursor } = params;
  const start = isListCursor(cursor) ? decodeCursor(cursor) : undefined;
  const head = (start ? { resources: [] } : await fixed.run(operation, params)) as {
    resources: object[];
    nextCursor?: string;
  };
  const entries = head.resources;
  const next = head.nextCursor === undefined && (await fill(operation, entries, templates, start));
  return listResult('resources', entries, {
    nextCursor: next ? encodeCursor(next) : head.nextCursor,
    // On every page, since a client may keep the whole list by the hints of the first.
    ...(operation.revision.cacheHints && cacheHints(operation, undefined)),
  });
}

/**
 * Adds to `entries` until a template has a further page, since many clients read only the first. Returns where the
 * next request begins.
 */
async function fill(
  operation: Operation,
  entries: object[],
  templates: Template[],
  start: ListPosition | undefined,
): Promise<ListPosition | undefined> {
  const { call, config } = operation;
  const size = config.page_size;
  for (const template of templates) {
    const { uri } = template.definition;
    if (start && uri < start.template) continue;
    let position: ListPosition | undefined = uri === start?.template ? start : { template: uri };
    for (let empty = 0; position; empty++) {
      if (entries.length >= (size || MAX_PAGE) || empty === MAX_EMPTY_PAGES) return position;
      if (call.aborted) throw call.aborted;
      let page;
      try {
        page = await templatePage(operation, template, position);
      } catch (error) {
        if (entries.length === 0 || call.aborted) throw error;
        // Skipping the template would pass a part of the list for the whole. The next request tries it again.
        call.logger.error('a list failed, so the page ends before it', { name: template.name, error });
        return position;
      }
      // If that entry has gone, the page is sent from its start: an entry may come twice, but none is missed.
      const { after }: ListPosition = position;
      const sent = after ? page.entries.findIndex((entry) => fingerprint(entry.uri) === after) + 1 : 0;
      const taken = page.entries.slice(sent, size === 0 ? undefined : sent + size - entries.length);
      entries.push(...taken);
      if (sent + taken.length < page.entries.length)
        return { ...position, after: fingerprint(taken.at(-1)!.uri) };
      position = page.next;
      if (position && taken.length > 0) return position;
    }
  }
  return undefined;
}
