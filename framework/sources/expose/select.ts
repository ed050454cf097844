// Which of a backend's methods an entry of `mcp.expose` selects. Where a mistake could select more, it is an error.
// One that selects less is a warning, so that a backend may drop a method without stopping the server.
import type { KeyPath, Report } from '../../config/config.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import type { Chosen, ExposeEntry, Offer, Offers } from './offers.ts';

type Selectable = Omit<Offers, 'tools'>;
type Use = 'include' | 'exclude';

/** Those that it names, in its order, then the rest in the backend's. `at` is the entry's key. */
export function select(offers: Selectable, entry: ExposeEntry, at: KeyPath, report: Report): Chosen<Offer>[] {
  const { include, tags, read_only, exclude = [], exclude_tags = [], prefix = '' } = entry;
  const matching = (globs: readonly string[], use: Use): Map<Offer, string> => {
    const matched = new Map<Offer, string>();
    for (const [i, glob] of globs.entries()) {
      const found = matchesOf(glob, use, offers);
      for (const offer of found) matched.set(offer, glob);
      if (found.length > 0 || mayMatchNothing(glob, offers)) continue;
      const message = `"${glob}" matches no method of ${entry.backend}`;
      const severity = use === 'exclude' || glob.startsWith('!') ? 'error' : 'warning';
      report([...at, use, i], message, fixForGlob(glob, use, offers), severity);
    }
    return matched;
  };
  const excluded = matching(exclude, 'exclude');
  checkTags(offers, entry, at, report);
  for (const tag of exclude_tags)
    for (const offer of offers.all) if (offer.tags.includes(tag)) excluded.set(offer, tag);
  const chosen = named(offers, entry, at, excluded, report);
  if (!hasPatterns(entry)) return chosen;

  const included = matching(include ?? ['*'], 'include');
  const wanted = tags && new Set(tags);
  const taken = new Set(chosen.map(({ offer }) => offer));
  for (const offer of offers.all) {
    if (!included.has(offer) || excluded.has(offer) || taken.has(offer)) continue;
    if ((read_only && !offer.readOnly) || (wanted && !offer.tags.some((tag) => wanted.has(tag)))) continue;
    const name = offer.toolName(prefix);
    chosen.push({ offer, method: undefined, name, description: undefined, annotations: undefined, key: at });
  }
  return chosen;
}

export const hasPatterns = ({ include, tags, read_only }: ExposeEntry): boolean =>
  include !== undefined || tags !== undefined || read_only === true;

function named(
  offers: Selectable,
  { backend, methods = [], prefix = '' }: ExposeEntry,
  at: KeyPath,
  excluded: ReadonlyMap<Offer, string>,
  report: Report,
): Chosen<Offer>[] {
  const byName = new Map<string, Offer[]>();
  for (const offer of offers.all) {
    const first = offer.names[0]!;
    if (!byName.get(first)?.push(offer)) byName.set(first, [offer]);
  }
  return methods.flatMap(({ method, name, description, annotations }, i): Chosen<Offer> | [] => {
    const key = [...at, 'methods', i];
    const refuse = (message: string, fix: string): [] => (report([...key, 'method'], message, fix), []);
    const namesakes = byName.get(method) ?? [];
    if (namesakes.length > 1 && !offers.isFoundByKind) {
      const others = namesakes.map(({ names }) => names.at(-1)!);
      return refuse(`${backend} has ${others.length} methods named "${method}"`, chooseFrom('', others));
    }
    const offer = offers.find(method);
    if (offer === undefined) return refuse(`${backend} has no method "${method}"`, suggest(method, offers));
    if (excluded.has(offer)) {
      const fix = 'Remove one of the two. To make an exception of it, name it in an entry of its own.';
      return refuse(`${method} is named here, and excluded by "${excluded.get(offer)}"`, fix);
    }
    return { offer, method, name: name ?? offer.toolName(prefix), description, annotations, key };
  });
}

function checkTags(offers: Selectable, entry: ExposeEntry, at: KeyPath, report: Report): void {
  const known = new Set(offers.all.flatMap((offer) => offer.tags));
  for (const key of ['tags', 'exclude_tags'] as const) {
    for (const [i, tag] of (entry[key] ?? []).entries()) {
      if (known.has(tag)) continue;
      const fix = known.size > 0 ? chooseFrom(tag, known) : 'Its methods have no tags. Use globs.';
      const severity = key === 'tags' ? 'warning' : 'error';
      report([...at, key, i], `no method of ${entry.backend} has the tag "${tag}"`, fix, severity);
    }
  }
}

function suggest(name: string, { all }: Selectable): string {
  const isRoute = /^\/| /.test(name);
  return chooseFrom(name, new Set(all.map(({ names }) => names.at(isRoute ? -1 : 0)!)));
}

/** These cannot be misspelt, and provide for what a later version of the backend may add. */
function mayMatchNothing(glob: string, { all }: Selectable): boolean {
  const hasRoutes = all.some(({ names }) => names.at(-1)!.includes(' /'));
  return glob === '*' || (hasRoutes && /^(?:GET|HEAD|OPTIONS|POST|PUT|PATCH|DELETE|TRACE) \/?\*$/.test(glob));
}

function fixForGlob(glob: string, use: Use, offers: Selectable): string {
  if (glob.startsWith('!')) return 'A glob cannot be negated. List what to leave out under exclude.';
  if (offers.all.some(({ tags }) => tags.includes(glob)))
    return `It is a tag. List it under ${use === 'include' ? 'tags' : 'exclude_tags'}.`;
  const verb = glob.replace(/^\w+ /, (word) => word.toUpperCase());
  const guess = [`* ${glob}`, verb, `*${glob}`, `${glob}*`].find(
    (each) => matchesOf(each, use, offers).length > 0,
  );
  if (guess !== undefined)
    return `Did you mean "${guess}"? A glob matches a whole name, or a route with its method.`;
  const rule =
    "A glob matches the whole of one of the backend's own names, in the same case, and has * and ? alone.";
  return `Correct or remove it. ${rule} ${suggest(glob, offers)}`;
}

const matchesOf = (glob: string, use: Use, offers: Selectable): Offer[] =>
  offers.all.filter((offer) =>
    (offers.namesFor?.(offer, glob, use) ?? offer.names).some((name) => matches(glob, name)),
  );

/** `*` is any text, and `?` one character. A regular expression would take exponential time over many stars. */
export function matches(glob: string, name: string): boolean {
  let g = 0;
  let star = -1;
  for (let n = 0, resume = 0; n < name.length;) {
    if (glob[g] === '*') {
      star = ++g;
      resume = n;
    } else if (glob[g] === '?' || glob[g] === name[n]) {
      g++;
      n++;
    } else if (star < 0) return false;
    else {
      g = star;
      n = ++resume;
    }
  }
  while (glob[g] === '*') g++;
  return g === glob.length;
}
