// The names by which an entry of `client.service` is found.
import type { ServiceConfig } from './config.ts';

interface Named {
  readonly name: string;
  readonly callee: string;
}

/** What tells the entries apart: the name, and among those that share one, `name/callee`. */
export function backendKeys(entries: readonly Named[]): string[] {
  const uses = new Map<string, number>();
  for (const { name } of entries) uses.set(name, (uses.get(name) ?? 0) + 1);
  return entries.map(({ name, callee }) => (uses.get(name) === 1 ? name : `${name}/${callee}`));
}

export function answersTo({ name, callee }: Named, given: string): boolean {
  return given === name || given === callee || given === `${name}/${callee}`;
}

/** Whether one of the services names it in `mcp.expose`. */
export function isExposed(entry: Named, services: readonly ServiceConfig[]): boolean {
  return services.some(({ mcp }) => mcp?.expose.some(({ backend }) => answersTo(entry, backend)));
}

/** For a name that finds no one entry: the fix if that is because several answer to it. */
export function fixForAmbiguous(given: string, clients: Iterable<{ config: Named }>): string | undefined {
  const several = [...clients].flatMap(({ config }) =>
    answersTo(config, given) ? `${config.name}/${config.callee}` : [],
  );
  return several.length > 0 ? `Name one of them: ${several.join(', ')}.` : undefined;
}
