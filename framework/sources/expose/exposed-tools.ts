// From the entries of `mcp.expose` to tools, whatever the protocol of their backends.
import type { Client } from '../../client/client.ts';
import { fixForAmbiguous } from '../../config/backend-keys.ts';
import type { KeyPath, Report } from '../../config/config.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import type { MethodDefinition } from '../../method/definition.ts';
import { taskPoliciesOf } from '../../method/policy.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import type { SourceHost } from '../../service/source.ts';
import type { Chosen, ExposeEntry, Offer, Offers } from './offers.ts';
import { hasPatterns, select } from './select.ts';
import { selections, type Selection } from './selections.ts';

/** The characters of a reason in the warning. */
const MAX_REASON = 160;

/** A method of a backend that an entry has made a tool of. */
interface Exposed {
  readonly chosen: Chosen<Offer>;
  readonly tool: MethodDefinition;
  readonly entry: ExposeEntry;
  readonly index: number;
}

export async function exposedTools(given: SourceHost): Promise<MethodDefinition[]> {
  // Messages quote the backend's document.
  const report: Report = (key, message, fix, severity) =>
    given.report(key, printable(message), printable(fix), severity);
  const host = { ...given, report };
  const entries: Exposed[][] = [];
  for (const [index, entry] of host.config.mcp!.expose.entries()) {
    if (!entry.methods && !hasPatterns(entry)) {
      const tags = (host.backends.get(entry.backend) as Client | undefined)?.config.protocol === 'restful';
      const fix = `Add methods, include${tags ? ', tags' : ''} or read_only: true. For all that it has, write include: ['*'].`;
      host.report(keyOf(index), `it selects nothing of ${entry.backend}`, fix);
      continue;
    }
    const offers = await offersOf(host, index);
    if (offers) entries.push(exposeEntry(offers, entry, index, host.report));
  }
  const exposed = withoutClashes(entries.flat(), host.report);
  warnOfTwins(exposed, report);
  if (taskPoliciesOf(host.config).length > 0)
    (await import('./task-checks.ts')).checkTaskBackends(host, report);
  return exposed.map(({ tool }) => tool);
}

const keyOf = (index: number): KeyPath => ['mcp', 'expose', index];

function exposeEntry(offers: Offers, entry: ExposeEntry, index: number, report: Report): Exposed[] {
  const { backend } = entry;
  let mistakes = 0;
  const refuse: Report = (...problem) => (mistakes++, report(...problem));
  const left_out: Selection['left_out'] = [];
  const leaveOut = ({ offer, method, key }: Chosen<Offer>, reason: string, fix: string): void => {
    if (method === undefined) left_out.push({ names: offer.names, reason, fix });
    else refuse([...key, 'method'], reason, fix);
  };
  const selected = select(offers, entry, keyOf(index), refuse);
  const usable = selected.filter((chosen) => {
    const { obstacle } = chosen.offer;
    if (obstacle) leaveOut(chosen, obstacle.message, obstacle.fix);
    return !obstacle;
  });
  const exposed = paired(usable, offers.tools(usable, leaveOut)).map((pair) => ({ ...pair, entry, index }));

  if (left_out.length > 0) {
    const told = listed(left_out, ({ names, reason }) => `${names[0]} (${shortened(reason, MAX_REASON)})`);
    const message = `${left_out.length} of the methods of ${backend} cannot be made into tools, and ${left_out.length === 1 ? 'is' : 'are'} left out: ${told}`;
    report(
      keyOf(index),
      message,
      'berth check lists each. Correct them at the source, or exclude them.',
      'warning',
    );
  } else if (offers.all.length === 0) {
    report(keyOf(index), `${backend} has no methods`, 'Check its document or .proto.', 'warning');
  } else if (selected.length === 0 && mistakes === 0) {
    const message = `it selects none of the ${offers.all.length} methods of ${backend}`;
    report(keyOf(index), message, 'A method must pass each of include, tags and read_only.', 'warning');
  }
  const tools = exposed.map(({ chosen: { name, offer }, tool }) => ({
    name,
    names: offer.names,
    read_only: (tool as MethodDefinition<'tool'>).annotations?.readOnlyHint === true,
  }));
  selections.set(entry, { backend, offered: offers.all.length, tools, left_out });
  return exposed;
}

/** The tools are in the order of `chosen`, without those that were left out. */
function paired(
  chosen: readonly Chosen<Offer>[],
  tools: readonly MethodDefinition[],
): Pick<Exposed, 'chosen' | 'tool'>[] {
  let next = 0;
  return chosen.flatMap((each) =>
    tools[next]?.name === each.name ? { chosen: each, tool: tools[next++]! } : [],
  );
}

/** One error for an entry, which may have thousands. No entry wins by its place, since it may be the less protected. */
function withoutClashes(exposed: readonly Exposed[], report: Report): Exposed[] {
  const byName = new Map<string, Exposed>();
  const clashes = new Map<number, [Exposed, Exposed][]>();
  const kept = exposed.filter((each) => {
    const other = byName.get(each.chosen.name);
    if (other === undefined) return byName.set(each.chosen.name, each);
    // Two that the file names are reported at their lines, as any two tools are.
    if (each.chosen.method !== undefined && other.chosen.method !== undefined) return true;
    if (!clashes.get(each.index)?.push([each, other])) clashes.set(each.index, [[each, other]]);
    return false;
  });
  for (const [index, pairs] of clashes) {
    const told = listed(pairs, ([each, other]) => {
      const also = `also ${isSame(each, other) ? 'selected by' : `${describe(other)} in`} expose[${other.index}]`;
      return `"${each.chosen.name}" (${describe(each)}, ${also})`;
    });
    const fix = pairs.every(([each, other]) => isSame(each, other))
      ? 'Let one entry have each method: add exclude to the other.'
      : 'Give the entry a prefix, name the tool under methods, or exclude one of the two.';
    report(keyOf(index), `duplicate tool names: ${told}`, fix);
  }
  return kept;
}

/** Whatever holds one tool back, be it scopes, a filter, a limit or `enabled`, is no bar to its twin. */
function warnOfTwins(exposed: readonly Exposed[], report: Report): void {
  const first = new Map<string, Exposed>();
  const twins = exposed.flatMap((each) => {
    const other = first.get(idOf(each));
    if (other === undefined) first.set(idOf(each), each);
    return other && !(each.chosen.method && other.chosen.method) ? { each, other } : [];
  });
  if (twins.length === 0) return;
  const told = listed(twins, ({ each, other }) => `${each.chosen.name} (also ${other.chosen.name})`);
  const message = `some methods are tools under two names, and the policy of one does not hold for the other: ${told}`;
  const fix = 'Exclude them from one entry. To keep both, name them under methods in each.';
  report(keyOf(twins[0]!.each.index), message, fix, 'warning');
}

const idOf = ({ tool, chosen }: Exposed): string => `${tool.group}\n${chosen.offer.names.at(-1)}`;
const isSame = (a: Exposed, b: Exposed): boolean => idOf(a) === idOf(b);
const describe = ({ chosen, entry }: Exposed): string => `${chosen.offer.names.at(-1)} of ${entry.backend}`;
const listed = <T>(items: readonly T[], tell: (item: T) => string): string => firstFew(items.map(tell), '; ');

/** Undefined after a mistake, which has been reported. */
async function offersOf(host: SourceHost, index: number): Promise<Offers | undefined> {
  const { config, backends, report } = host;
  const { backend } = config.mcp!.expose[index]!;
  const refuse = (message: string, fix: string): undefined => {
    report([...keyOf(index), 'backend'], message, fix);
  };
  const client = backends.get(backend) as Client | undefined;
  if (client === undefined) {
    const several = fixForAmbiguous(backend, backends.values() as Iterable<Client>);
    const message = `${several ? 'several backends answer to' : 'no backend is named'} "${backend}"`;
    return refuse(message, several ?? chooseFrom(backend, backends.keys()));
  }
  // Those have a source of their own.
  if (client.config.protocol === 'mcp') return undefined;
  if (
    client.config.proto.length === 0 &&
    !client.config.openapi &&
    (client.config.command ?? client.config.mcp)
  ) {
    const message = `${backend} has the keys of an MCP server, but its protocol is ${client.config.protocol}`;
    return refuse(message, 'Add protocol: mcp to its entry under client.service.');
  }
  if (config.mcp!.expose[index]!.kinds)
    report([...keyOf(index), 'kinds'], `${backend} is no MCP server, and has tools alone`, 'Remove it.');
  if (client.config.protocol === 'restful') {
    if (client.config.openapi === undefined) {
      const fix = 'Add openapi to its entry under client.service.';
      return refuse(`${backend} has no OpenAPI document to take schemas from`, fix);
    }
    if (client.rest?.document === undefined) return undefined;
    const { operationOffers } = await import('../openapi/operation-tools.ts');
    return operationOffers(client.rest, client.config.name, host, index);
  }
  if (client.config.proto.length === 0 && client.config.openapi !== undefined) {
    const message = `${backend} has an OpenAPI document, but its protocol is ${client.config.protocol}`;
    return refuse(message, 'Add protocol: restful to its entry under client.service.');
  }
  if (client.config.proto.length === 0)
    return refuse(
      `${backend} has no .proto to take schemas from`,
      'Add proto to its entry under client.service. For a REST API, add protocol: restful and openapi. For an MCP server, add protocol: mcp.',
    );
  if (client.methods.digest === undefined) return undefined;
  const { protoOffers } = await import('../proto/backend-tools.ts');
  return protoOffers(client, host, index);
}
