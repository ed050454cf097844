import type { IncomingHttpHeaders } from 'node:http';
import { utf8Text } from '../../runtime/text.ts';
import { member } from '../../schema/references.ts';
import type { JsonSchema } from '../../schema/schema.ts';
import { eachSchema, fieldError, fieldOf, typesOf } from '../../schema/walk.ts';

export interface HeaderParam {
  /** In lower case, with the `mcp-param-` prefix. */
  header: string;
  path: string[];
}

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const FIELD_VALUE = /^[\t\x20-\x7e]*$/;
const DECIMAL = /^-?\d+(?:\.\d+)?$/;
const PREFIX = '=?base64?';
const SUFFIX = '?=';

/** The arguments that clients mirror into headers. Throws for an annotation that would make them drop the tool. */
export function headerParams(json: JsonSchema): HeaderParam[] {
  const params = new Map<string, HeaderParam>();
  eachSchema(json, (node, steps) => {
    const name = node['x-mcp-header'];
    if (name === undefined) return;
    const refuse = (cause: string): Error => fieldError(fieldOf(steps), `has an x-mcp-header ${cause}`);
    if (typeof name !== 'string' || !TOKEN.test(name)) {
      throw refuse(`that is not a header name: ${JSON.stringify(name)}. Use letters, digits and hyphens.`);
    }
    if (steps.length === 0 || steps.some(([keyword]) => keyword !== 'properties')) {
      throw refuse(
        'but is not reached through properties alone. It cannot be in an array, a union, a condition or a $ref.',
      );
    }
    if (typeof node.type !== 'string' || !['string', 'integer', 'boolean'].includes(node.type)) {
      const found = typesOf(node).join(' or ') || 'not a single one';
      throw refuse(
        `but its type is ${found}. It must be string, integer or boolean; it may be optional, but not nullable.`,
      );
    }
    const header = `mcp-param-${name.toLowerCase()}`;
    const other = params.get(header);
    if (other !== undefined) throw refuse(`"${name}", which field "${other.path.join('.')}" has too.`);
    params.set(header, { header, path: steps.map(([, key]) => key!) });
  });
  return [...params.values()];
}

/** Why the headers do not mirror `args`, if they do not. It quotes no value. */
export function headerMismatch(
  params: readonly HeaderParam[],
  args: unknown,
  headers: IncomingHttpHeaders,
): string | undefined {
  for (const { header, path } of params) {
    const fault = compare(headers[header], path.reduce(argumentIn, args));
    if (fault !== undefined) return `The ${header} header ${fault} the argument ${path.join('.')}`;
  }
  return undefined;
}

/** An object sent as JSON text is repaired later, so what it holds must be mirrored too. */
function argumentIn(holder: unknown, key: string): unknown {
  if (typeof holder !== 'string') return member(holder, key);
  try {
    return member(JSON.parse(holder), key);
  } catch {
    return undefined;
  }
}

function compare(sent: string | string[] | undefined, value: unknown): string | undefined {
  const isAbsent = value === undefined || value === null;
  if (sent === undefined) return isAbsent ? undefined : 'is missing, and must mirror';
  const text = typeof sent === 'string' ? decodeHeaderValue(sent) : undefined;
  if (text === undefined) return 'is malformed, and must mirror';
  // A proxy may have routed on the header, so one without its argument is a mismatch too.
  if (isAbsent) return 'was sent without';
  const matches =
    typeof value === 'number'
      ? DECIMAL.test(text) && Number(text) === value && Math.abs(value) <= Number.MAX_SAFE_INTEGER
      : text === (typeof value === 'boolean' ? String(value) : value);
  return matches ? undefined : 'does not match';
}

/** The headers that mirror `args`. A value of a type that has no header form is left for the server to refuse. */
export function mirroredHeaders(params: readonly HeaderParam[], args: unknown): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const { header, path } of params) {
    const value = path.reduce(member, args);
    if (value !== undefined && typeof value !== 'object')
      headers[header] = encodeHeaderValue(String(value as string));
  }
  return headers;
}

export function encodeHeaderValue(text: string): string {
  const isPlain =
    FIELD_VALUE.test(text) && text === text.trim() && !(text.startsWith(PREFIX) && text.endsWith(SUFFIX));
  return isPlain ? text : PREFIX + Buffer.from(text).toString('base64') + SUFFIX;
}

/** The text that a header stands for, or undefined when it holds invalid characters or malformed Base64. */
export function decodeHeaderValue(value: string): string | undefined {
  if (!FIELD_VALUE.test(value)) return undefined;
  if (!value.startsWith(PREFIX) || !value.endsWith(SUFFIX)) return value;
  if (value.length < PREFIX.length + SUFFIX.length) return undefined;
  const encoded = value.slice(PREFIX.length, -SUFFIX.length);
  const bytes = Buffer.from(encoded, 'base64');
  // Node's decoder skips what it does not understand, so only its own encoding of the result counts.
  return bytes.toString('base64') === encoded ? utf8Text(bytes) : undefined;
}
