// The mistakes in an upstream's entries of `mcp.expose` that the file alone shows.
import type { KeyPath, Report } from '../../config/config.ts';
import { hasPatterns } from '../expose/select.ts';
import type { UpstreamEntry } from './exposure.ts';
import { toolName } from './names.ts';

const AS_WRITTEN = 'its schemas are listed as it wrote them';
const IDLE_KEYS = {
  output_schema: AS_WRITTEN,
  constraints: AS_WRITTEN,
  max_schema_size: AS_WRITTEN,
  schema_refs: AS_WRITTEN,
  check_arguments: 'it gets arguments as they were sent, and checks them itself',
  stream: 'its tools have no streams of replies',
};

/** `has` tells whether the file gives a key below the service, and `hasOwnTools` whether callers have their own. */
export function checkEntries(
  entries: readonly UpstreamEntry[],
  has: (key: KeyPath) => boolean,
  hasOwnTools: boolean,
  report: Report,
): void {
  const named = new Set<string>();
  for (const { entry, index, backend, upstream } of entries) {
    const at = ['mcp', 'expose', index];
    for (const [key, reason] of Object.entries(IDLE_KEYS))
      if (has([...at, key]))
        report(
          [...at, key],
          `it does nothing for the MCP server ${backend}: ${reason}`,
          'Remove it.',
          'warning',
        );
    for (const key of ['tags', 'exclude_tags'] as const)
      if (entry[key])
        report([...at, key], `${backend} is an MCP server, and has no tags`, 'Use globs, or kinds.');
    for (const key of ['include', 'exclude'] as const)
      for (const [i, glob] of (entry[key] ?? []).entries())
        if (glob.startsWith('!'))
          report([...at, key, i], 'a glob cannot be negated', 'List what to leave out under exclude.');

    if (entry.kinds?.includes('tools') === false) continue;
    const takesAnyName = hasPatterns(entry) && (entry.include?.some((glob) => /^[*?]/.test(glob)) ?? true);
    if (hasOwnTools && takesAnyName && !entry.prefix && !upstream.isPersonal)
      report(
        at,
        `${backend} could list the name of a caller's own tool, and would then get its calls`,
        'Add a prefix, or name its tools under methods.',
      );
    for (const [i, { method, name = toolName(entry.prefix ?? '', method) }] of (
      entry.methods ?? []
    ).entries()) {
      if (named.has(name))
        report(
          [...at, 'methods', i],
          `duplicate tool "${name}"`,
          'Give one of the two another name, or a prefix.',
        );
      named.add(name);
    }
  }
}
