// What `berth check` tells of a service's tools: what `mcp.expose` came to, and how much clients are sent.
import type { Catalog } from '../../mcp/catalog.ts';
import { describe } from '../../mcp/listing.ts';
import { STATELESS } from '../../transport/mcp/revisions.ts';
import { printable } from '../../runtime/text.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { selections, type Selection } from '../../sources/expose/selections.ts';

interface Size {
  tools: number;
  bytes: number;
}

export interface ToolLists {
  /** `tools/list` for a caller who may call everything. `without_search` is there if `mcp.search` shortens it. */
  tool_list?: Size & { without_search?: Size };
  expose?: Selection[];
  /** Names under `tools` and `mcp.search.pinned` that are no known tool's, and may be an upstream's. */
  unchecked_names?: string[];
}

/** Some model APIs refuse more tools than this. The bytes are about 30,000 tokens, which go with every message. */
const COMFORTABLE: Size = { tools: 128, bytes: 128 * 1024 };

const sizeOf = (entries: readonly object[]): Size => ({
  tools: entries.length,
  bytes: Buffer.byteLength(JSON.stringify(entries)),
});

/** `catalog` is undefined unless the service speaks MCP. A list that is too large is reported as a warning. */
export function toolListsOf(service: HostedService, catalog: Catalog | undefined): ToolLists {
  const expose = (service.config.mcp?.expose ?? []).flatMap((entry) => selections.get(entry) ?? []);
  if (catalog === undefined) return expose.length > 0 ? { expose } : {};
  const listed = sizeOf(catalog.wholeToolList(STATELESS));
  if (listed.tools > COMFORTABLE.tools || listed.bytes > COMFORTABLE.bytes) {
    const message = `its list of ${inWords(listed)} is too large for many models and clients: aim for at most ${inWords(COMFORTABLE)}`;
    const fix = catalog.search
      ? 'Pin fewer tools in mcp.search.'
      : `Set mcp.search.enabled, or ${expose.length > 0 ? 'select less in mcp.expose' : 'divide the tools among services'}.`;
    service.report(['mcp'], message, fix, 'warning');
  }
  const named = new Set([...Object.keys(service.config.tools), ...(service.config.mcp?.search.pinned ?? [])]);
  const unknown = [...named].filter((name) => !catalog.methods.declares(name));
  const all = (): object[] =>
    catalog.methods
      .ofKind('tool')
      .filter(({ enabled, definition }) => enabled && definition.origin !== 'mcp.search')
      .map((tool) => describe(tool, STATELESS));
  return {
    tool_list: { ...listed, ...(catalog.search && { without_search: sizeOf(all()) }) },
    ...(expose.length > 0 && { expose }),
    ...(unknown.length > 0 && expose.some(({ unchecked }) => unchecked) && { unchecked_names: unknown }),
  };
}

/** The lines that go below the service's own. */
export function* linesOf({ tool_list: list, expose = [], unchecked_names }: ToolLists): Generator<string> {
  if (list?.tools) {
    const whole = list.without_search ? `; without mcp.search, ${inWords(list.without_search)}` : '';
    yield `  tools/list: ${inWords(list)}${whole}`;
  }
  for (const [index, { backend, offered, tools, left_out, unchecked }] of expose.entries()) {
    if (unchecked) {
      yield `  expose[${index}]: not checked against the MCP server ${backend}, which check does not start or reach; berth tools does`;
      continue;
    }
    const writes = tools.filter(({ read_only }) => !read_only).length;
    const left = left_out.length > 0 ? `; ${left_out.length} left out:` : '';
    yield `  expose[${index}]: ${tools.length} of the ${offered} methods of ${backend}, of which ${writes} may write${left}`;
    for (const { names, reason } of left_out) yield printable(`    ${names.join(', ')}: ${reason}`);
  }
  if (unchecked_names)
    yield printable(`  not checked, since an MCP server may have them: ${unchecked_names.join(', ')}`);
}

const inWords = ({ tools, bytes }: Size): string =>
  `${tools} tool${tools === 1 ? '' : 's'} in ${bytes.toLocaleString('en-US')} bytes`;
