// Which upstream has a name that several want. A name stays with whoever has it, or calls meant for one server would
// go to another.
import { isDeepStrictEqual } from 'node:util';
import { relayedOf } from '../../method/relayed.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Chosen } from '../expose/offers.ts';
import { readRecord, writeRecord } from './clash-record.ts';
import type { Exposure, UpstreamOffer } from './exposure.ts';
import { promptName, toolName } from './names.ts';

type Kind = 'tool' | 'prompt';
/** The backend, and its own name. */
type Holder = readonly [backend: string, own: string];
/** By kind and name, as in `tool search`. */
export type Holders = ReadonlyMap<string, Holder>;

const NAME_OF = { tool: toolName, prompt: promptName };

interface Claim {
  readonly exposure: Exposure;
  readonly chosen: Chosen<UpstreamOffer>;
  readonly own: string;
}

/** The tools or prompts that get their names. Each of the others is a warning of its exposure. */
export function winnersOf(kind: Kind, exposures: readonly Exposure[], holders: Holders): Set<object> {
  const all = exposures.flatMap((exposure) =>
    exposure[`${kind}s`].map((chosen): Claim => ({ exposure, chosen, own: chosen.offer.listed.name })),
  );
  const leaveOut = ({ exposure, own }: Claim, why: string): void =>
    exposure.warn(`${kind} ${own}`, `left out, since ${why}`);
  // A pattern may be the less protected way to it, and the upstream decides what a pattern selects.
  const selected = [...grouped(all, ({ chosen }) => chosen.offer.listed).values()].flatMap((twins) => {
    if (twins.length === 1) return twins;
    const kept = twins.filter(({ chosen }) => chosen.method !== undefined);
    if (kept.length === 0) leaveOut(twins[1]!, 'another entry selects it too');
    return kept;
  });
  const named = namedInFile(kind, exposures);
  const winners = new Set<object>();
  for (const [name, rivals] of grouped(selected, ({ chosen }) => chosen.name)) {
    const held = holders.get(`${kind} ${name}`);
    const claimOf = ([backend, own]: Holder): Claim | undefined =>
      rivals.find((each) => each.exposure.backend === backend && each.own === own);
    // One that this replica has yet to reach keeps what it has on the others.
    const isAway = ([backend, own]: Holder): boolean =>
      exposures.some(
        (each) =>
          each.backend === backend && !each.lists && NAME_OF[kind](each.entry.prefix ?? '', own) === name,
      );
    const first = rivals.find(({ own }) => name.endsWith(own)) ?? rivals[0]!;
    const holder: Holder =
      named.get(name) ??
      (held && (claimOf(held) || isAway(held)) ? held : [first.exposure.backend, first.own]);

    const winner = claimOf(holder);
    if (winner) winners.add(winner.chosen);
    for (const each of rivals)
      if (each !== winner) leaveOut(each, `${holder[1]} of ${holder[0]} has the name "${name}"`);
  }
  return winners;
}

function grouped<K>(claims: readonly Claim[], keyOf: (claim: Claim) => K): Map<K, Claim[]> {
  const groups = new Map<K, Claim[]>();
  for (const claim of claims) if (!groups.get(keyOf(claim))?.push(claim)) groups.set(keyOf(claim), [claim]);
  return groups;
}

/** A name under `methods` is taken even while its upstream lacks the method. */
function namedInFile(kind: Kind, exposures: readonly Exposure[]): Map<string, Holder> {
  return new Map(
    exposures.flatMap(({ backend, entry: { kinds = ['tools'], methods = [], prefix = '' } }) =>
      kinds.includes(`${kind}s`)
        ? methods.map(
            ({ method, name }) => [name ?? NAME_OF[kind](prefix, method), [backend, method]] as const,
          )
        : [],
    ),
  );
}

/** The names that the service serves now. */
export function holdersOf({ generation }: HostedService): Holders {
  return new Map(
    generation.methods.all.flatMap(({ kind, name, definition }) => {
      const relayed = kind === 'resource' ? undefined : relayedOf(definition);
      return relayed ? [[`${kind} ${name}`, [relayed.backend, relayed.name]] as const] : [];
    }),
  );
}

const RECORD = 'upstream-names';
/** An upstream's own name that is longer is not recorded. */
const MAX_RECORDED = 128;

/** What replicas have told each other of who has which name, if that can be read. */
export async function storedHolders(service: HostedService): Promise<Holders | undefined> {
  const names = await readRecord<[string, Holder]>(service, RECORD);
  return names && new Map(names);
}

/** Records the names that it serves. Those of the backends that are `away` stay as other replicas wrote them. */
export async function storeHolders(service: HostedService, away: ReadonlySet<string>): Promise<void> {
  const stored = await storedHolders(service);
  if (stored === undefined) return;
  const kept = [...stored].filter(([, [backend]]) => away.has(backend));
  const served = [...holdersOf(service)].filter(([, [, own]]) => own.length <= MAX_RECORDED);
  const names = new Map([...kept, ...served]);
  if (!isDeepStrictEqual(names, stored)) await writeRecord(service, RECORD, [...names]);
}
