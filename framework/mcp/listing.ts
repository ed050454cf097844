// How a tool, resource or prompt appears in the lists of each revision.
import { messageOf } from '../errors/rpc-error.ts';
import { relayedOf } from '../method/relayed.ts';
import type { ServedMethod } from '../method/served-method.ts';
import type { JsonSchema } from '../schema/schema.ts';
import { wrapOutputSchema } from '../schema/wrap-output.ts';
import { ANNOTATIONS, conform, ICONS, META_SHAPE, TOOL_ANNOTATIONS, within } from './content-blocks.ts';
import { wrapsOutput } from './methods/tools.ts';
import { BACKEND } from '../transport/mcp/hops.ts';
import type { Revision } from '../transport/mcp/revisions.ts';

export type ListName = 'tools' | 'prompts' | 'resources' | 'resourceTemplates';

export const NO_INPUT = { type: 'object', properties: {} };

interface ShownOptions {
  icons?: object;
  meta?: object;
  annotations?: object;
  /** Why an option is left out. A client that cannot parse one entry drops the whole list. */
  faults: string[];
}

const shown = new WeakMap<ServedMethod, ShownOptions>();

/** The options of a method that go to clients as its author wrote them. */
export function shownOptions(method: ServedMethod): ShownOptions {
  let options = shown.get(method);
  if (options) return options;
  shown.set(method, (options = { faults: [] }));
  const annotations = method.kind === 'tool' ? TOOL_ANNOTATIONS : ANNOTATIONS;
  for (const [name, shape] of [
    ['icons', ICONS],
    ['meta', META_SHAPE],
    ['annotations', annotations],
  ] as const) {
    const given = (method as ServedMethod<'tool'>).definition[name];
    try {
      if (given !== undefined) options[name] = within(name, () => conform<object | undefined>(shape, given));
    } catch (error) {
      options.faults.push(messageOf(error));
    }
  }
  return options;
}

export function describe(method: ServedMethod, revision: Revision): object {
  const entry = fromOptions(method, revision);
  const relayed = relayedOf(method.definition);
  return relayed ? { ...entry, ...relayed.listed, [BACKEND]: relayed.backend } : entry;
}

function fromOptions(method: ServedMethod, revision: Revision): object {
  const { title, description } = (method as ServedMethod<'prompt'>).definition;
  const { icons, meta, annotations } = shownOptions(method);
  const common = {
    name: method.name,
    description,
    ...(revision.titles && { title }),
    ...(revision.listMeta && { _meta: meta }),
    ...(revision.icons && { icons }),
  };
  if (method.kind === 'tool')
    return { ...common, ...toolMembers(method as ServedMethod<'tool'>, annotations, revision) };
  if (method.kind === 'prompt')
    return { ...common, arguments: promptArguments(method.rules.input?.json, revision) };
  const { uri, mimeType } = (method as ServedMethod<'resource'>).definition;
  return { ...common, [uri.includes('{') ? 'uriTemplate' : 'uri']: uri, mimeType, annotations };
}

function toolMembers(
  { rules, definition, listedOutput }: ServedMethod<'tool'>,
  annotations: object | undefined,
  revision: Revision,
): object {
  const output = revision.structuredOutput ? listedOutput : undefined;
  // Before tools had titles, the annotations carried them.
  const titled = !revision.titles && definition.title !== undefined;
  return {
    inputSchema: rules.input?.json ?? NO_INPUT,
    outputSchema: output && wrapsOutput(output, revision) ? wrapOutputSchema(output) : output,
    ...(revision.coreTasks &&
      rules.task && { execution: { taskSupport: rules.task.required ? 'required' : 'optional' } }),
    ...(revision.toolAnnotations && {
      annotations: titled ? { title: definition.title, ...annotations } : annotations,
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
