// How a tool, resource or prompt appears in the lists of each revision.
import type { ServedMethod } from '../method/served-method.ts';
import type { JsonSchema } from '../schema/schema.ts';
import { wrapsOutput } from './methods/tools.ts';
import type { Revision } from './revisions.ts';
import { wrapOutputSchema } from './schemas/wrap-output.ts';

export type ListName = 'tools' | 'prompts' | 'resources' | 'resourceTemplates';

const NO_INPUT = { type: 'object', properties: {} };

export function describe(method: ServedMethod, revision: Revision): object {
  const { title, description, icons, meta } = (method as ServedMethod<'prompt'>).definition;
  const common = {
    name: method.name,
    description,
    ...(revision.titles && { title }),
    ...(revision.listMeta && { _meta: meta }),
    ...(revision.icons && { icons }),
  };
  if (method.kind === 'tool') return { ...common, ...toolMembers(method as ServedMethod<'tool'>, revision) };
  if (method.kind === 'prompt')
    return { ...common, arguments: promptArguments(method.rules.input?.json, revision) };
  const { uri, mimeType, annotations } = (method as ServedMethod<'resource'>).definition;
  return { ...common, [uri.includes('{') ? 'uriTemplate' : 'uri']: uri, mimeType, annotations };
}

function toolMembers({ rules, definition }: ServedMethod<'tool'>, revision: Revision): object {
  const output = revision.structuredOutput ? rules.output?.json : undefined;
  // Before tools had titles, the annotations carried them.
  const titled = !revision.titles && definition.title !== undefined;
  return {
    inputSchema: rules.input?.json ?? NO_INPUT,
    outputSchema: output && wrapsOutput(output, revision) ? wrapOutputSchema(output) : output,
    ...(revision.toolAnnotations && {
      annotations: titled ? { title: definition.title, ...definition.annotations } : definition.annotations,
    }),
  };
}

function promptArguments(input: JsonSchema | undefined, revision: Revision): object[] {
  const required = (input?.['required'] ?? []) as string[];
  return Object.entries((input?.['properties'] ?? {}) as Record<string, JsonSchema>).map(([name, field]) => ({
    name,
    description: field['description'],
    required: required.includes(name),
    ...(revision.titles && { title: field['title'] }),
  }));
}
