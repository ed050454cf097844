// Which upstream has a name that several want. A name stays with whoever has it, or calls meant for one server would
// go to another.
import { isDeepStrictEqual } from 'node:util';
import { relayedOf } from '../../method/relayed.ts';
import { within } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import type { Chosen } from '../expose/offers.ts';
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
  const claims = new Map<string, Claim[]>();
  for (const exposure of exposures) {
    for (const chosen of exposure[`${kind}s`]) {
      const claim = { exposure, chosen, own: chosen.offer.listed.name };
      if (!claims.get(chosen.name)?.push(claim)) claims.set(chosen.name, [claim]);
    }
  }
  const named = namedInFile(kind, exposures);
  const winners = new Set<object>();
  for (const [name, rivals] of claims) {
    const held = holders.get(`${kind} ${name}`);
    const claimsOf = ([backend, own]: Holder): Claim[] =>
      rivals.filter((each) => each.exposure.backend === backend && each.own === own);
    // One that this replica has yet to reach keeps what it has on the others.
    const isAway = ([backend, own]: Holder): boolean =>
      exposures.some(
        (each) =>
          each.backend === backend && !each.lists && NAME_OF[kind](each.entry.prefix ?? '', own) === name,
      );
    const first = rivals.find(({ own }) => name.endsWith(own)) ?? rivals[0]!;
    const holder: Holder =
      named.get(name) ??
      (held && (claimsOf(held).length > 0 || isAway(held)) ? held : [first.exposure.backend, first.own]);

    const own = claimsOf(holder);
    // No entry wins by its place, since it may be the less protected.
    const isTwice = own.some(({ exposure }) => exposure !== own[0]!.exposure);
    const winner = own.find(({ chosen }) => chosen.method !== undefined) ?? (isTwice ? undefined : own[0]);
    if (winner) winners.add(winner.chosen);
    for (const loser of rivals.filter((each) => each !== winner)) {
      const why = own.includes(loser)
        ? `it is ${isTwice ? 'selected by another entry too' : 'listed twice'}`
        : `${holder[1]} of ${holder[0]} has the name "${name}"`;
      loser.exposure.warn(`${kind} ${loser.own}`, `left out, since ${why}`);
    }
  }
  return winners;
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

const RECORD_LIMITS = { ttl: 30 * 86_400_000, max: 1000 };
const TIME_TO_READ = 1000;

/** What replicas tell each other of who has which name. Without the store, each goes by what it has seen. */
export class SharedHolders {
  constructor(private readonly service: HostedService) {}

  get #table() {
    return this.service.store.table('upstream-names', RECORD_LIMITS);
  }

  async read(): Promise<Holders> {
    let holders: Holders = new Map();
    const reading = async (): Promise<void> => {
      const record = await this.#table.get(this.service.name);
      if (record?.['v'] === '1') holders = new Map(JSON.parse(record['names']!) as [string, Holder][]);
    };
    await within(TIME_TO_READ, reading()).catch(() => undefined);
    return holders;
  }

  /** Records the names that it serves. Those of the backends that are `away` stay as other replicas wrote them. */
  async write(away: ReadonlySet<string>): Promise<void> {
    const stored = await this.read();
    const kept = [...stored].filter(([, [backend]]) => away.has(backend));
    const names = new Map([...kept, ...holdersOf(this.service)]);
    if (isDeepStrictEqual(names, stored)) return;
    const fields = { v: '1', names: JSON.stringify([...names]) };
    const { name } = this.service;
    if (await this.#table.create(name, fields)) await this.#table.update(name, fields);
  }
}
