import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { Ajv } from 'ajv';
import { parse } from 'yaml';
import { editorSchema } from '../../framework/config/editor-schema.ts';
import { keyTables, withKeyTables } from '../../scripts/config-reference.mjs';
import { read, serviceFile, VALUE_FORMS } from './support.ts';

const validate = new Ajv({ allowUnionTypes: true }).compile(editorSchema());
const manual = readFileSync(new URL('../../docs/configuration.md', import.meta.url), 'utf8');
const examples = [...manual.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => text);

test.each([
  ...VALUE_FORMS.map(([keys]) => serviceFile(keys)),
  serviceFile('access_log:\n  level: ${LEVEL}\n  enabled: ${ON}\nregistry: r\nnot_known: 1'),
  'plugins: { metrics: { prometheus: , mine: 1 }, log: { default: }, other: { a: [1] } }',
  '',
  ...examples,
])('the reader and the editor schema both accept %j', (text) => {
  const { problems } = read(text, { LEVEL: 'info', ON: 'yes', CI_TOKEN: 't' });
  expect(problems.filter(({ severity }) => severity === 'error')).toEqual([]);
  validate(parse(text, { merge: true }));
  expect(validate.errors).toBeNull();
});

test.each([
  'port: 65536',
  'port: 1s',
  'timeout: soon',
  'filter: recovery',
  'strict_arguments: 1',
  'mcp: { transports: [ws] }',
  'auth: { tokens: [{ name: a }] }',
  'auth: { tokens: [{ name: a, token: t, scope: [] }] }',
])('the editor schema refuses %s', (keys) => {
  expect(validate(parse(serviceFile(keys)))).toBe(false);
});

test('the manual has the keys, defaults and meanings of the schema (node scripts/config-reference.mjs)', () => {
  const unpadded = (text) => text.replaceAll(/ +/g, ' ').replaceAll(/-{3,}/g, '---').split('\n');
  expect(keyTables(editorSchema())).toContain('| `max_body_size` | size | `4MiB` |');
  expect(unpadded(manual)).toEqual(unpadded(withKeyTables(manual, editorSchema())));
});
