import { expect, test } from '@jest/globals';
import { z } from 'zod';
import {
  decodeHeaderValue,
  headerMismatch,
  headerParams,
} from '../../framework/transport/mcp/header-params.ts';
import { object, published } from './support.ts';

const marked = (name, type: unknown = 'string') => ({ type, 'x-mcp-header': name });

test('annotations are found in nested and optional fields, and not in data', async () => {
  const schema = z.object({ in: z.object({ id: z.int().meta({ 'x-mcp-header': 'Tenant-Id' }).optional() }) });
  expect(headerParams(await published(schema))).toEqual([
    { header: 'mcp-param-tenant-id', path: ['in', 'id'] },
  ]);
  expect(headerParams(object({ 'x-mcp-header': { default: marked('A') } }))).toEqual([]);
});

test.each([
  [{ a: marked('') }, /"a".*not a header name/],
  [{ a: marked('A\n') }, /"a".*not a header name/],
  [{ a: marked('区') }, /"a".*not a header name/],
  [{ a: marked(true) }, /"a".*not a header name/],
  [{ a: marked('A', 'number') }, /"a".*is number/],
  [{ a: marked('A', 'object') }, /"a".*is object/],
  [{ a: marked('Id'), b: marked('ID') }, /"b".*"a" has too/],
  [{ a: { type: 'array', items: marked('A') } }, /"a\[\]".*properties alone/],
  [{ a: { anyOf: [marked('A')] } }, /"a".*properties alone/],
])('%j is refused', (properties, message) => {
  expect(() => headerParams(object(properties))).toThrow(message);
});

const params = [{ header: 'mcp-param-a', path: ['in', 'a'] }];
const mismatch = (a, header) => headerMismatch(params, { in: { a } }, { 'mcp-param-a': header });

test.each([
  ['west', 'west'],
  ['', ''],
  ['世界', '=?base64?5LiW55WM?='],
  [42, '42.0'],
  [-7, '-7'],
  [false, 'false'],
  [null, undefined],
  [undefined, undefined],
])('%j is mirrored by %j', (value, header) => {
  expect(mismatch(value, header)).toBeUndefined();
});

test.each([
  ['west', undefined],
  ['west', 'West'],
  [undefined, 'west'],
  [null, 'null'],
  [0, ''],
  [16, '0x10'],
  [true, 'True'],
  [['west'], 'west'],
  ['é', 'é'],
  [2 ** 53, '9007199254740993'],
])('%j is not mirrored by %j', (value, header) => {
  expect(mismatch(value, header)).toMatch(/^The mcp-param-a header [a-z ,]+ the argument in\.a$/);
});

test('arguments sent as text cannot slip past the comparison', () => {
  expect(headerMismatch(params, '{"in":{"a":"east"}}', {})).toMatch(/is missing/);
  expect(headerMismatch(params, { in: '{"a":"east"}' }, {})).toMatch(/is missing/);
  expect(headerMismatch(params, { in: '{"a":"east"}' }, { 'mcp-param-a': 'east' })).toBeUndefined();
});

test.each([
  ['=?base64?SGVsbG8=?=', 'Hello'],
  ['=?base64??=', ''],
  ['=?base64?SGVsbG8=', '=?base64?SGVsbG8='],
  ['=?BASE64?SGVsbG8=?=', '=?BASE64?SGVsbG8=?='],
  ['=?base64?SGVsbG8?=', undefined],
  ['=?base64?SGVs!!!bG8=?=', undefined],
  ['=?base64?/w==?=', undefined],
  ['=?base64?=', undefined],
  ['a\x7f', undefined],
])('%j decodes to %j', (header, text) => {
  expect(decodeHeaderValue(header)).toBe(text);
});
