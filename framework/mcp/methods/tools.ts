import { types } from 'node:util';
import type { ContentBlock } from '@modelcontextprotocol/server';
import { toJsonText, toJsonValue, wellFormed } from '../../codec/json-value.ts';
import { Content, relayedMembers } from '../../method/content.ts';
import { FailedResult, interpret, joinParts } from '../../method/returned.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { withNumbersOf } from '../../schema/numbers.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import { blockFor, eachWithin } from '../content-blocks.ts';
import { unknownName } from '../../transport/mcp/errors.ts';
import { exactJson, type Params } from '../../transport/mcp/messages.ts';
import { fit } from '../fit-result.ts';
import type { Operation } from '../operation.ts';
import type { Revision } from '../../transport/mcp/revisions.ts';
import type { Handler } from './handler.ts';

export const callTool: Handler = {
  target: (catalog, { name }, caller) =>
    catalog.methods.find('tool', catalog.upstreams?.viewNames.served.get(name) ?? name, caller),
  run(operation, args) {
    const tool = operation.call.target as ServedMethod | undefined;
    if (tool === undefined) throw unknownName('tool', operation.request.params['name']);
    return operation.invoke(tool, args);
  },
  fromFilter({ call }, value) {
    const result = interpret(value, (call.target as ServedMethod | undefined)?.rules.output !== undefined);
    if (result instanceof FailedResult) throw result;
    return result;
  },
  encode: toolResult,
  meta(returned) {
    const value = joinParts(returned);
    return value instanceof Content ? value.meta : undefined;
  },
};

const text = (value: string): ContentBlock => ({ type: 'text', text: value });

/** Whether structured output must go inside `{ result }`, as the revision allows objects alone. */
export function wrapsOutput(schema: JsonSchema, revision: Revision): boolean {
  return !revision.anyOutput && schema['type'] !== 'object';
}

/**
 * The JSON of a tool's result. It is built as text so that the value is serialized once for both of its copies, which
 * saves 5% to 8% of a call that returns 10 KB.
 */
export function toolResult({ call, revision }: Operation, returned: unknown, failed = false): string {
  const tool = call.target as ServedMethod | undefined;
  const value = joinParts(returned);
  const rich = value instanceof Content;
  const relayed = rich ? relayedMembers(value) : undefined;
  const schema = tool?.listedOutput && tool.outputSchema;
  let data: unknown = rich ? value.data : value;
  // Many servers write null for a member that they leave out.
  if (relayed && data === null && (schema?.['type'] ?? (schema ? '' : 'object')) === 'object')
    data = undefined;
  if (types.isUint8Array(data))
    throw new TypeError('A tool returned bytes. Wrap them in Content.image, .audio or .resource.');
  // The text is that of what JSON holds: a bigint is its digits, with no quotes.
  const sent = relayed && !call.filtered ? data : toJsonValue(data);
  const json =
    sent === undefined ? undefined : wellFormed(relayed ? dataText(relayed, sent) : JSON.stringify(sent));
  const copied = json !== undefined && !(rich && value.copy === false);

  let blocks = rich
    ? eachWithin('content', value.blocks, (block) => blockFor(block, revision, !!relayed))
    : [];
  if (copied) blocks.push(text(typeof data === 'string' || typeof data === 'bigint' ? String(data) : json));

  // The notice of trimming needs an object to go in, and a result's shape must not depend on its size.
  const trimming = tool?.rules.trimming;
  const form = trimming ? { ...revision, anyOutput: false } : revision;
  const structure = (kept: string | undefined): string | undefined =>
    relayed ? kept && relayedData(kept, schema, form) : structuredContent(kept, copied, schema, form, failed);
  let structured = structure(json);
  const others = relayed ? membersText(relayed) : '';
  if (tool?.rules.policy?.max_result_size !== undefined) {
    const isText = copied && typeof data === 'string' && !schema;
    const metaSize =
      (rich && value.meta ? Buffer.byteLength(toJsonText(value.meta)) : 0) + Buffer.byteLength(others);
    const fitted = fit(
      { blocks, json: isText ? undefined : json, copied, metaSize, isRelayed: !!relayed },
      tool,
      failed,
    );
    blocks = fitted.blocks;
    if (structured !== undefined && fitted.data) {
      structured = trimming!.withNotice(structure(fitted.data.json)!, fitted.data.notice!);
    }
  }
  // Serializing one string is cheaper than serializing a list that holds it.
  const [only] = blocks;
  const content =
    !rich && blocks.length === 1 && only?.type === 'text'
      ? `[{"type":"text","text":${JSON.stringify(only.text)}}]`
      : relayed
        ? exactJson(withNumbersOf(relayed['content'], blocks))
        : JSON.stringify(blocks);
  const rest = structured === undefined ? '' : `,"structuredContent":${structured}`;
  return `{"content":${content}${rest}${others}${failed ? ',"isError":true' : ''}}`;
}

const dataText = (result: Params, structuredContent: unknown): string =>
  exactJson(withNumbersOf(result, { structuredContent })).slice('{"structuredContent":'.length, -1);

const IN_CONTENT = new Set(['content', 'structuredContent', 'resultType', '_meta']);

/** The members of an upstream's result that `Content` has no place for. */
function membersText(result: Params): string {
  const keys = Object.keys(result).filter((key) =>
    key === 'isError' ? result[key] === false : !IN_CONTENT.has(key),
  );
  if (keys.length === 0) return '';
  const others = Object.fromEntries(keys.map((key) => [key, result[key]]));
  return `,${exactJson(withNumbersOf(result, others)).slice(1, -1)}`;
}

/** An upstream's data need not fit its schema. It is wrapped if the listed schema is, or the revision cannot hold it. */
function relayedData(json: string, schema: JsonSchema | undefined, revision: Revision): string {
  const wraps = (schema && wrapsOutput(schema, revision)) || (!revision.anyOutput && json[0] !== '{');
  return wraps ? `{"result":${json}}` : json;
}

function structuredContent(
  json: string | undefined,
  copied: boolean,
  schema: JsonSchema | undefined,
  revision: Revision,
  failed: boolean,
): string | undefined {
  // With no copy there is no other way to send the data. A client of an older revision is free to ignore it.
  if (json !== undefined && (revision.structuredOutput || !copied)) {
    if (schema) return wrapsOutput(schema, revision) ? `{"result":${json}}` : json;
    if (json[0] === '{' || (revision.anyOutput && (json[0] === '[' || !copied))) return json;
    return copied ? undefined : `{"result":${json}}`;
  }
  if (!schema || !revision.structuredOutput || failed) return undefined;
  // Clients insist on structured content where there is a schema, even if that lets the result be undefined.
  return schema['type'] === 'object' ? '{}' : wrapsOutput(schema, revision) ? '{"result":null}' : 'null';
}
