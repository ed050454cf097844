// An upstream's tools and prompts as definitions.
import type { Prompt, Tool } from '@modelcontextprotocol/server';
import { isObject } from '../../codec/json.ts';
import { RELAYED, type Relayed, type RelayedDefinition } from '../../method/relayed.ts';
import { checkedBy } from '../../schema/compile.ts';
import { failure } from '../../schema/issues.ts';
import type { Checked, JsonSchema } from '../../schema/schema.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { REVISIONS } from '../../transport/mcp/revisions.ts';
import type { Chosen } from '../expose/offers.ts';
import { readable, shownOf, textOf } from './entries.ts';
import type { Exposure, UpstreamOffer } from './exposure.ts';
import { relay } from './relay.ts';
import { inputSchemaOf, outputSchemaOf } from './schemas.ts';

/** `execution` is not passed on: the link waits for a task itself, so to a client it is an ordinary tool. */
const TOOL_MEMBERS = ['inputSchema', 'outputSchema', 'annotations', 'execution'];
const HINTS = ['readOnlyHint', 'destructiveHint', 'idempotentHint', 'openWorldHint'];

/** Arguments go on as they came, with no defaults and no repairs. */
const asSent = (shown: JsonSchema): JsonSchema =>
  checkedBy(shown, (_use, given): Checked => {
    const value = given ?? {};
    return isObject(value) ? { value } : failure([{ path: [], message: 'expected an object' }]);
  });

/** A list that has not changed is not read again when another does. */
const read = new WeakMap<
  Tool,
  { needsHeaders: boolean; faults: string[]; parts: ReturnType<typeof partsOf> }
>();

function partsOf(listed: Tool, needsHeaders: boolean, warn: (fault: string) => void) {
  const tool = readable(listed, warn);
  const input = tool && inputSchemaOf(tool.inputSchema, needsHeaders, warn);
  if (!tool || !input) return undefined;
  const output = outputSchemaOf(tool.outputSchema, warn);
  return {
    ...shownOf(tool, TOOL_MEMBERS, warn),
    hints: hintsOf(tool.annotations, warn),
    input: asSent(input),
    ...(output && { output: checkedBy(output, (_use, value) => ({ value })) }),
  };
}

/** One that is malformed does not cost the others. */
function hintsOf(given: unknown, warn: (fault: string) => void): Tool['annotations'] {
  if (!isObject(given)) {
    if (given !== undefined && given !== null) warn('its annotations are not an object, and are left out');
    return undefined;
  }
  const fits = ([name, value]: [string, unknown]): boolean => {
    const type = name === 'title' ? 'string' : HINTS.includes(name) ? 'boolean' : typeof value;
    if (typeof value !== type && value !== null)
      warn(`its annotation ${name} is no ${type}, and is left out`);
    return typeof value === type;
  };
  return Object.fromEntries(Object.entries(given).filter(fits));
}

/** Undefined if it cannot be listed, which `exposure` is told. */
export function toolDefinition(
  exposure: Exposure,
  { offer: { listed }, name, description, annotations, key }: Chosen<UpstreamOffer<Tool>>,
): RelayedDefinition<'tool'> | undefined {
  const { upstream, backend } = exposure;
  const { revision = '', transport } = upstream.state;
  const needsHeaders = transport === 'streamable' && REVISIONS.get(revision)?.stateless === true;
  if (read.get(listed)?.needsHeaders !== needsHeaders) {
    const faults: string[] = [];
    read.set(listed, {
      needsHeaders,
      faults,
      parts: partsOf(listed, needsHeaders, (fault) => faults.push(fault)),
    });
  }
  const { faults, parts } = read.get(listed)!;
  for (const fault of faults) exposure.warn(`tool ${listed.name}`, fault);
  if (parts === undefined) return undefined;

  const { unknown, hints, ...options } = parts;
  const relayed: Relayed = { backend, name: listed.name, listed: unknown };
  return {
    ...options,
    ...(description !== undefined && { description }),
    ...((hints ?? annotations) && { annotations: { ...hints, ...annotations } }),
    [RELAYED]: relayed,
    kind: 'tool',
    name,
    group: backend,
    origin: `${listed.name} of ${backend}`,
    key,
    run: (args, ctx) => relay(upstream, ctx, 'tools/call', { name: relayed.name, arguments: args }),
  };
}

/** Undefined if it cannot be listed, which `exposure` is told. */
export function promptDefinition(
  exposure: Exposure,
  { offer: { listed }, name, description, key }: Chosen<UpstreamOffer<Prompt>>,
): RelayedDefinition<'prompt'> | undefined {
  const { upstream, backend } = exposure;
  const own = listed.name;
  const warn = (fault: string): void => exposure.warn(`prompt ${own}`, fault);
  const prompt = readable(listed, warn);
  if (prompt === undefined) return undefined;
  const given: unknown = prompt.arguments ?? [];
  if (!Array.isArray(given) || !given.every((each) => isObject(each) && typeof each['name'] === 'string')) {
    warn('its arguments are not a list of objects with names, so it is left out');
    return undefined;
  }

  // A list, since a schema's properties would put names that are numbers first.
  const args = given.map(({ title, description: about, required, ...rest }: Record<string, unknown>) => ({
    ...rest,
    title: textOf(title, "argument's title", warn),
    description: textOf(about, "argument's description", warn),
    required: typeof required === 'boolean' ? required : undefined,
  }));
  const { unknown, ...options } = shownOf(prompt, ['arguments'], warn);
  const relayed: Relayed = {
    backend,
    name: own,
    listed: { ...unknown, arguments: listed.arguments ? args : undefined },
    // Whatever it declares, since 2024-11-05 has the method and no capability for it.
    complete: ({ argument, context }, ctx) =>
      relay(upstream, ctx, 'completion/complete', {
        ref: { type: 'ref/prompt', name: own },
        argument,
        context,
      }) as Promise<Params>,
  };
  return {
    ...options,
    ...(description !== undefined && { description }),
    [RELAYED]: relayed,
    kind: 'prompt',
    name,
    input: PROMPT_INPUT,
    group: backend,
    origin: `${own} of ${backend}`,
    key,
    run: (values, ctx) => relay(upstream, ctx, 'prompts/get', { name: own, arguments: values }),
  };
}

const PROMPT_INPUT = asSent({ type: 'object' });
