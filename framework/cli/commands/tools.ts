import type { Tool } from '@modelcontextprotocol/server';
import type { TaskOptions } from '../../method/definition.ts';
import { printable, start } from '../../runtime/text.ts';
import { withLocalClient, type LocalOptions } from '../local-session.ts';

interface ToolsOptions extends LocalOptions {
  json?: boolean;
  brief?: boolean;
  match?: string;
}

interface Field {
  type?: string | string[];
  enum?: unknown[];
  description?: string;
}

/** The characters of a description with `--brief`. */
const MAX_BRIEF = 100;

const oneLine = (text: string): string => printable(text.replaceAll(/[\t\n\r]+/g, ' '));

export async function toolsCommand(options: ToolsOptions): Promise<number> {
  const words = (options.match ?? '').toLowerCase().split(/\s+/);
  const matches = ({ name, description = '' }: Tool): boolean => {
    const text = `${name} ${description}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  let missing: string[] = [];
  // A client with tasks is not listed the tools that stand in for them.
  await withLocalClient(options, { tasks: false }, async (client, findMissing) => {
    const listed = (await client.listTools()).filter(matches);
    const unlisted = (await client.unlistedTools()).filter(matches);
    missing = findMissing();
    if (options.json) return JSON.stringify([...listed, ...unlisted], null, 2);
    const heading = unlisted.length > 0 ? ['Not listed, and found by search_tools:'] : [];
    const tasks = await client.taskTools();
    const show = (tool: Tool): string =>
      options.brief ? briefly(tool) : describe(tool, tasks.get(tool.name));
    const which = `${options.match ? ' that match' : ''}${options.caller === undefined ? '' : ' for this caller'}`;
    return (
      [...listed.map(show), ...heading, ...unlisted.map(show)].join(options.brief ? '\n' : '\n\n') ||
      `The service has no tools${which}.`
    );
  });
  for (const line of missing) console.error(line);
  return missing.length > 0 ? 1 : 0;
}

function briefly({ name, description = '' }: Tool): string {
  const first = oneLine(description.trim().split(/\r?\n/)[0]!);
  return `${name}  ${first.length > MAX_BRIEF ? `${start(first, MAX_BRIEF)}…` : first}`.trimEnd();
}

function describe({ name, description, inputSchema }: Tool, task: TaskOptions | undefined): string {
  const fields = Object.entries((inputSchema.properties ?? {}) as Record<string, Field>).map(
    ([field, schema]) => {
      const types = schema.enum?.map((value) => JSON.stringify(value)) ?? [schema.type ?? 'any'].flat();
      const optional = inputSchema.required?.includes(field) ? '' : '?';
      const about = schema.description ? `  ${schema.description.trim()}` : '';
      return oneLine(`    ${field}${optional}: ${types.join(' | ')}${about}`);
    },
  );
  const lines = (description ?? '').split(/\r?\n/).filter((line) => line.trim() !== '');
  const title = task ? `${name}  (${task.required ? 'requires a task' : 'runs as a task'})` : name;
  return [title, ...lines.map((line) => `  ${oneLine(line)}`), ...fields].join('\n');
}
