// An upstream's view calls tools by the upstream's names, and a host lets it call only what it was listed. So a tool that
// has another name here answers to the upstream's too, and hosts with Apps are listed that name for views alone.
import type { ClientInfo } from '../../call/context.ts';
import { relayedOf } from '../../method/relayed.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import type { Generation } from '../../service/generation.ts';
import { mayName, toolName } from '../../sources/upstream/names.ts';
import { isForViews, VIEW_NAME, viewsOf } from '../../sources/upstream/resources-links.ts';
import { declaresApps, uiOf } from '../../transport/mcp/apps.ts';

type Tool = ServedMethod<'tool'>;
type Entry = { name: string; _meta?: object };

const backendOf = ({ definition }: Tool): string | undefined => relayedOf(definition)?.backend;

function nameInViews({ definition }: Tool): string {
  const given = definition.meta?.[VIEW_NAME];
  return typeof given === 'string' ? given : relayedOf(definition)!.name;
}

export class ViewNames {
  /** The name that each tool is served under, by the one that views call, and the other way. */
  readonly served = new Map<unknown, string>();
  readonly #inViews = new Map<string, string>();
  readonly #lists = new WeakMap<readonly object[], readonly object[]>();

  constructor(generation: Generation, hasOwnTools: boolean) {
    const { methods, config, backends, report } = generation;
    const tools = methods.ofKind('tool');
    const withViews = new Set(
      tools.filter(({ definition }) => viewsOf(definition.meta).length > 0).map(backendOf),
    );
    const wanted = new Map<string, Tool[]>();
    for (const tool of tools) {
      if (!backendOf(tool) || !withViews.has(backendOf(tool)) || !isForViews(tool.definition.meta)) continue;
      if (!wanted.get(nameInViews(tool))?.push(tool)) wanted.set(nameInViews(tool), [tool]);
    }
    const upstreams = config.mcp!.expose.flatMap((entry) => {
      const upstream = backends.get(entry.backend)?.upstream;
      return upstream
        ? { entry, names: upstream.lists && new Set(upstream.lists.tools.map(({ name }) => name)) }
        : [];
    });
    const obstacleTo = (name: string, tool: Tool, rivals: Tool[]): string | undefined => {
      if (methods.declares(name)) return 'another tool here has that name, and gets the call';
      const rival = rivals.find(
        (each) => backendOf(each) !== backendOf(tool) || nameOf(each) !== nameOf(tool),
      );
      if (rival) return `it is also the name of ${rival.name} in views`;
      if (hasOwnTools) return "it may be a caller's own tool";
      // A call that is meant for another upstream's tool, even one that is not selected, must not run this one.
      for (const { entry, names } of upstreams) {
        if (!names && mayName(entry, name))
          return `${entry.backend} may have that name, and has not given its lists`;
        const isMeant = mayName(entry, name) || withViews.has(entry.backend);
        if (isMeant && names?.has(name) && entry.backend !== backendOf(tool))
          return `${entry.backend} has a tool of that name too`;
      }
      return undefined;
    };
    const broken = new Map<string, { tool: Tool; notes: string[] }>();
    for (const [name, rivals] of wanted) {
      const holder = rivals.find((each) => each.name === name);
      for (const tool of rivals.filter((each) => !holder || backendOf(each) !== backendOf(holder))) {
        const obstacle = obstacleTo(name, tool, rivals);
        const backend = backendOf(tool)!;
        if (obstacle) {
          if (!broken.has(backend)) broken.set(backend, { tool, notes: [] });
          broken.get(backend)!.notes.push(printable(`${shortened(name, 100)} (${obstacle})`));
        } else if (!this.served.has(name)) {
          this.served.set(name, tool.name);
          this.#inViews.set(tool.name, name);
        }
      }
    }
    for (const [backend, { tool, notes }] of broken) {
      const message = `the views of ${backend} call its tools by its own names, and cannot reach ${firstFew(notes, '; ')}`;
      const fix = 'If they need these, serve them under those names, or expose it on a service of its own.';
      report(tool.definition.key!, message, fix, 'warning');
    }
  }

  /** Adds them to what the filters have left of a page of `tools/list`, for a client that may show Apps. */
  addTo(entries: readonly object[], client: ClientInfo): readonly object[] {
    const isHost = declaresApps(client.capabilities);
    const known = isHost ? this.#lists.get(entries) : undefined;
    if (known) return known;
    const all = (entries as Entry[]).flatMap((entry) => {
      const name = this.#inViews.get(entry?.name);
      if (name === undefined) return entry;
      const { _meta } = entry;
      const first = { ...entry, _meta: { ..._meta, [VIEW_NAME]: name } };
      // One with no session may be any client, whose model would see each tool twice, or refuse a list for an odd name.
      if (!isHost && !(uiOf(_meta) && toolName('', name) === name)) return first;
      const ui = { ...uiOf(_meta), visibility: ['app'] };
      return [first, { ...entry, name, _meta: { ..._meta, ui, [VIEW_NAME]: true } }];
    });
    if (isHost && Object.isFrozen(entries)) this.#lists.set(entries, Object.freeze(all));
    return all;
  }
}

const nameOf = ({ definition }: Tool): string => relayedOf(definition)!.name;
