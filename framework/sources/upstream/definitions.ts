// From what the entries of one service select to its definitions.
import type { Report } from '../../config/config.ts';
import type { MethodDefinition } from '../../method/definition.ts';
import { firstFew, printable, shortened } from '../../runtime/text.ts';
import { isAppOnly } from '../../transport/mcp/apps.ts';
import { matches } from '../expose/select.ts';
import { selections } from '../expose/selections.ts';
import { winnersOf, type Holders } from './clashes.ts';
import type { Exposure } from './exposure.ts';
import { isSecondName, viewsOf } from './resources-links.ts';
import { resourceDefinitions } from './resources.ts';
import { promptDefinition, toolDefinition } from './tools.ts';

/** A tool that cannot be listed takes no name from another. */
export function definitionsOf(exposures: readonly Exposure[], holders: Holders): MethodDefinition[] {
  const made = new Map<object, MethodDefinition | undefined>();
  const usable = exposures.map((exposure) => ({
    ...exposure,
    tools: exposure.tools.filter((each) => made.set(each, toolDefinition(exposure, each)).get(each)),
    prompts: exposure.prompts.filter((each) => made.set(each, promptDefinition(exposure, each)).get(each)),
  }));
  const winners = new Set([...winnersOf('tool', usable, holders), ...winnersOf('prompt', usable, holders)]);
  for (const { entry, backend, offered, lists, tools } of usable) {
    const served = tools.filter((each) => winners.has(each));
    selections.set(entry, {
      backend,
      offered,
      tools: served.map(({ name, offer }) => ({ name, names: offer.names, read_only: offer.readOnly })),
      left_out: [],
      ...(lists === undefined && { unchecked: true }),
    });
  }
  const named = [...made].flatMap(([chosen, definition]) => (winners.has(chosen) ? definition! : []));
  return [...named, ...resourceDefinitions(exposures)];
}

/** One warning of each sort for an entry, whose upstream may have thousands of faults. */
export function reportFaults(exposures: readonly Exposure[], report: Report): void {
  for (const exposure of exposures) {
    const { key, backend, faults, tools, prompts, resources, templates, offered } = exposure;
    if (faults.length > 0) {
      const fix = 'Correct them in that server, or settle them here with prefix, methods or exclude.';
      report(
        key,
        `not all of ${backend} is served as it lists it: ${firstFew(faults, '; ')}`,
        fix,
        'warning',
      );
    }
    const unselected = unselectedForViews(exposure, exposures);
    if (unselected.length > 0) {
      const message = `the views of ${backend} cannot call its tools that no entry selects, and these are for views alone: ${firstFew(unselected)}`;
      report(key, message, 'Select them too, or list them under exclude.', 'warning');
    }
    if (offered > 0 && [tools, prompts, resources, templates].every(({ length }) => length === 0)) {
      const fix = 'An entry must pass each of include, kinds and read_only.';
      report(key, `it selects none of the ${offered} entries of ${backend}`, fix, 'warning');
    }
  }
}

/** A view brings no tools along: any client could call them, so the file must say so. */
function unselectedForViews({ upstream, lists, tools }: Exposure, all: readonly Exposure[]): string[] {
  const views = tools.flatMap(({ offer }) => viewsOf(offer.listed._meta));
  if (views.length === 0) return [];
  const own = all.filter((each) => each.upstream === upstream);
  const selected = new Set(own.flatMap((each) => each.tools.map(({ offer }) => offer.listed)));
  const excluded = own.flatMap(({ entry }) => entry.exclude ?? []);
  return lists!.tools
    .filter((tool) => isAppOnly(tool._meta) && !isSecondName(tool) && !selected.has(tool))
    .filter(({ name }) => !excluded.some((glob) => matches(glob, name)))
    .map(({ name }) => printable(shortened(name, 100)));
}
