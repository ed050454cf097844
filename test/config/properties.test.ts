import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { stringify } from 'yaml';
import { editorSchema } from '../../framework/config/editor-schema.ts';
import { read, readService, serviceFile } from './support.ts';

function check(property: fc.IProperty<unknown>, numRuns = 100) {
  fc.assert(property, { seed: 20_261_225, numRuns });
}

const junk = fc.oneof(
  fc.constantFrom(null, '', 0, -1, 1.5, 1e30, true, '1s', '${NO}', '${', 'info', [], {}, [null], [[]]),
  fc.string(),
);

/** The schema's own keys, with values of any kind under them. */
function fileLike({ properties = {}, items, additionalProperties: rest }) {
  if (items) return fc.oneof(junk, { weight: 5, arbitrary: fc.array(fileLike(items), { maxLength: 2 }) });
  const fields = Object.entries({ ...properties, ...(typeof rest === 'object' && { other: rest }) });
  if (fields.length === 0) return junk;
  const record = fc.record(Object.fromEntries(fields.map(([key, field]) => [key, fileLike(field)])), {
    requiredKeys: [],
  });
  return fc.oneof(junk, { weight: 5, arbitrary: record });
}

test('any values under the known keys give a configuration, and problems with a line and a fix', () => {
  check(
    fc.property(fileLike(editorSchema()), (content) => {
      const file = read(JSON.stringify(content, null, 1));
      expect(file.problems.filter(({ line, fix }) => !(line > 0 && fix))).toEqual([]);
      expect(file.masked().server.max_close_wait_time).toBeGreaterThan(0);
    }),
    40,
  );
});

test('a damaged file is read or refused with a line, and never crashes the reader', () => {
  const text = serviceFile('port: ${P:-1}\nsettings: &s { a: [1, "b"] }\ntools:\n  t: { <<: *s }\nmcp:');
  const damage = fc.constantFrom(
    ...'\n\t :-[]{}&*!|>\'"#?,%'.split(''),
    '',
    '<<',
    '${',
    '---\n',
    '!!set ',
    '? ',
  );
  check(
    fc.property(fc.array(fc.tuple(fc.nat(text.length), damage), { maxLength: 4 }), (edits) => {
      let problems;
      try {
        ({ problems } = read(
          edits.reduce((all, [at, put]) => all.slice(0, at) + put + all.slice(at + 1), text),
        ));
      } catch (error) {
        if (error.name !== 'StartupError') throw error;
        ({ problems } = error);
      }
      expect(problems.filter(({ line, fix }) => !(line > 0 && fix))).toEqual([]);
    }),
    300,
  );
});

test("a variable's value arrives unchanged, whatever it holds", () => {
  const unit = fc.constantFrom(
    '\n',
    '"',
    "'",
    ': ',
    ' #',
    '}',
    ']',
    ',',
    '${V}',
    '$&',
    '\\',
    '中',
    'null',
    '\uE0000\uE001',
  );
  check(
    fc.property(fc.string({ unit, minLength: 1 }), (V) => {
      const { service, problems } = readService('settings: { a: ${V}, b: ["${V}"] }', { V });
      expect([problems, service.settings]).toEqual([[], { a: V, b: [V] }]);
    }),
  );
});

test('the style that a file is written in does not change what it means', () => {
  const service = fc.record({
    name: fc.stringMatching(/^[\w.:# -]{1,12}$/),
    ip: fc.ipV4(),
    port: fc.nat(65_535),
    timeout: fc.integer(),
    strict_arguments: fc.boolean(),
  });
  const style = fc.record({
    collectionStyle: fc.constantFrom('block', 'flow'),
    defaultStringType: fc.constantFrom('PLAIN', 'QUOTE_DOUBLE', 'QUOTE_SINGLE'),
    indent: fc.integer({ min: 2, max: 8 }),
  });
  check(
    fc.property(service, style, fc.boolean(), (values, options, quoted) => {
      const written = Object.entries(values).map(([key, value]) => [key, quoted ? String(value) : value]);
      const file = read(stringify({ server: { service: [Object.fromEntries(written)] } }, options));
      expect(file.problems).toEqual([]);
      expect(file.config.server.service[0]).toMatchObject({ ...values });
    }),
  );
});
