import { afterAll, describe, expect, test } from '@jest/globals';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { compareSchema } from '../../framework/codec/protobuf/compare-schema.ts';
import { decodeMessage } from '../../framework/codec/protobuf/decode-message.ts';
import { encodeMessage } from '../../framework/codec/protobuf/encode-message.ts';
import { loadProtos } from '../../framework/codec/protobuf/load-protos.ts';
import { messageSchema } from '../../framework/codec/protobuf/message-schema.ts';
import { PEER_PROTO } from '../interop/trpc-go/peer.ts';
import { EVERYTHING } from '../interop/trpc-go/samples.ts';

const peer = await loadProtos([PEER_PROTO]);
const everything = peer.message('berth.interop.Everything');
const temporary = realpathSync(mkdtempSync(join(tmpdir(), 'berth-proto-')));
afterAll(() => rmSync(temporary, { recursive: true }));

/** Loads main.proto, with `include` as the include path. Each file's own text starts on line 2. */
function load(files: Record<string, string>, syntax = 'proto3') {
  const folder = mkdtempSync(join(temporary, 'case-'));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), `syntax = "${syntax}";\n${text}`);
  }
  return loadProtos([join(folder, 'main.proto')], [join(folder, 'include')]);
}

describe('loading', () => {
  test('a service lists its methods with their comments', () => {
    const { methods } = peer.services.get('berth.interop.Peer');
    const { path, comment, streaming, input } = methods.get('Echo');
    expect([path, comment, streaming, input.name]).toEqual([
      '/berth.interop.Peer/Echo',
      'Returns what it was given.',
      false,
      everything.name,
    ]);
    expect(methods.get('Watch').streaming).toBe(true);
  });

  test('imports come from include paths, and files of options can be absent', async () => {
    const protos = await load({
      'main.proto': `package a; import "trpc.proto"; import "validate/validate.proto"; import "lib/b.proto";
        import "lib/c.proto"; import "google/protobuf/descriptor.proto";
        extend google.protobuf.FieldOptions { string mine = 50000; }
        message M { b.B b = 1 [(validate.rules).message.required = true, (mine) = "x"];
          string s = 2 [(validate.rules).string = {in: ["a", "b"], min_len: 1}]; }
        service S { rpc Get(M) returns (M) { option (trpc.alias) = "/get"; option (trpc.api.http) = { get: "/v1/{s}" }; } }`,
      'include/lib/b.proto': 'package b; import "c.proto"; message B { C c = 1; }',
      'include/lib/c.proto': 'package b; message C { int32 n = 1; }',
    });
    const { alias, input } = protos.services.get('a.S').methods.get('Get');
    expect(alias).toBe('/get');
    expect(decodeMessage(input, encodeMessage(input, { b: { c: {} } }))).toEqual({
      b: { c: { n: 0 } },
      s: '',
    });
  });

  test('a name means the type that protoc would pick', async () => {
    const protos = await load({
      'main.proto':
        'package p; message Item {} message M { message Inner { message Item {} } Item item = 1; }',
    });
    expect(protos.message('p.M').fields[0].type).toHaveProperty('name', 'p.Item');
  });

  test('in proto2 an unset field is absent and a required one is demanded', async () => {
    const source = 'message M { required int32 id = 1; optional string name = 2 [default = "x"]; }';
    const type = (await load({ 'main.proto': source }, 'proto2')).message('M');
    expect(decodeMessage(type, encodeMessage(type, { id: 0 }))).toEqual({ id: 0 });
    expect(() => encodeMessage(type, {})).toThrow('id: is required');
  });

  test.each([
    [{}, /main\.proto: error: .*no such file/],
    [{ 'main.proto': 'message M {\n int32 a = ;\n}' }, /main\.proto:3: error: .*illegal id ';'\./],
    [{ 'main.proto': 'import "b.proto";', 'b.proto': '\n\nmesage M {}' }, /b\.proto:4: error: /],
    [{ 'main.proto': 'message M {\n int32 a = 1;\n int32 b = 1; }' }, /main\.proto.*duplicate id 1/],
    [
      { 'main.proto': 'message Order {}\nmessage M {\n Ordr o = 1; }' },
      /main\.proto:4: .*"Ordr".*\n.*"Order"/,
    ],
    [
      { 'main.proto': 'import "gone.proto";\nservice S { rpc A(G) returns (G); }' },
      /proto:3: .*"G"[^]*proto:2: .*"gone\.proto"/,
    ],
    [{ 'main.proto': 'enum E { A = 0; }\nservice S { rpc A(E) returns (E); }' }, /main\.proto.*error: .*E/],
  ])('a mistake names its place: %j', async (files, message) => {
    await expect(load(files)).rejects.toThrow(message);
  });
});

describe('schemas of messages', () => {
  const ajv = new Ajv2020({ validateFormats: false });
  const input: any = messageSchema(everything, 'input');
  const output = messageSchema(everything, 'output');

  test('the output schema holds for whatever is decoded', () => {
    const validate = ajv.compile(output);
    for (const value of [EVERYTHING, {}]) {
      validate(decodeMessage(everything, encodeMessage(everything, value)));
      expect(validate.errors).toBeNull();
    }
    expect(validate({})).toBe(false);
  });

  test('the input schema takes the JSON form and little else', () => {
    const validate = ajv.compile(input);
    expect([validate({}), validate({ ...EVERYTHING, precise: 1.5, palette: ['RED'] })]).toEqual([true, true]);
    const wrong = [
      { big: 1 },
      { big_unsigned: '-1' },
      { colour: 'BLUE' },
      { nope: 1 },
      { prices: { x: {} } },
      { ttl: '1m' },
      { tree: { children: [{ label: 1 }] } },
    ];
    expect(wrong.filter((value) => validate(value))).toEqual([]);
  });

  test('comments become descriptions', () => {
    const { text, flag, big, price, colour, email } = input.properties;
    expect(
      [input, text, flag, big, price, price.properties.currency, colour, email].map((s) => s.description),
    ).toEqual([
      'One field of each kind.',
      'Any text.',
      undefined,
      'Needs all 64 bits.\nA 64-bit integer, as a decimal string.',
      'What it costs.\nAn amount in one currency.',
      'ISO 4217 code.',
      'RED: Like a tomato.',
      'How to reach the owner.\nAt most one of email, phone is set.',
    ]);
  });

  test('a message is under $defs when it contains itself', () => {
    expect(Object.keys(input.$defs)).toEqual(['berth.interop.Tree']);
    expect(messageSchema(peer.message('berth.interop.Tree'), 'input').type).toBe('object');
  });

  test('messages that are used over and over do not multiply', async () => {
    const levels = Array.from(
      { length: 40 },
      (_, n) => `message M${n} { M${n + 1} a = 1; M${n + 1} b = 2; }`,
    );
    const type = (await load({ 'main.proto': `${levels.join('\n')} message M40 {}` })).message('M0');
    expect(Object.keys(messageSchema(type, 'input').$defs)).toHaveLength(40);
  });
});

describe('comparing a class with its .proto', () => {
  const money = peer.message('berth.common.Money');
  const compare = (schema: z.ZodType, type = money, io: 'input' | 'output' = 'input') =>
    compareSchema(z.toJSONSchema(schema, { io }), type, io).map(
      ({ field, message }) => `${field}: ${message}`,
    );
  const about = (shape: z.ZodRawShape, io?: 'input' | 'output') =>
    compare(z.object(shape), everything, io).filter((line) => !line.endsWith('the schema does not'));

  test.each(['input', 'output'] as const)("a message's own %s schema agrees with it", (direction) => {
    const schema = messageSchema(everything, direction);
    expect(compareSchema(schema, everything, 'input')).toEqual([]);
  });

  test('narrower, nullable, open and recursive schemas agree', () => {
    const Tree = z.object({
      label: z.string().min(1).nullable(),
      get children() {
        return z.array(Tree).optional();
      },
    });
    expect(compare(Tree, peer.message('berth.interop.Tree'))).toEqual([]);
    expect(
      about({
        tree: Tree,
        colour: z.enum(['RED']),
        price: z.unknown(),
        counts: z.record(z.string(), z.int()),
      }),
    ).toEqual([]);
    expect(about({ smallUnsigned: z.number(), colour: z.literal(1) }, 'output')).toEqual([]);
  });

  test('missing and extra fields are both listed', () => {
    expect(compare(z.object({ curency: z.string(), cents: z.string() }))).toEqual([
      'curency: the schema has this field and berth.common.Money does not; did you mean "currency"?',
      'currency: berth.common.Money has this field and the schema does not',
    ]);
  });

  test.each([
    [{ big: z.number() }, /^big: it is int64 .* cannot hold every digit/],
    [{ ids: z.array(z.int()) }, /^ids\[\]: it is int64/],
    [{ maybe_big: z.number().nullable() }, /^maybe_big: it is int64/],
    [
      { prices: z.record(z.string(), z.object({ currency: z.string(), cents: z.number() })) },
      /^prices\[\]\.cents: /,
    ],
    [{ tags: z.string() }, /^tags: it is repeated .* needs array and not string/],
    [{ flag: z.string() }, /^flag: .* needs boolean/],
    [{ colour: z.enum(['RED', 'BLUE']) }, /^colour: "BLUE" is not a value of berth.interop.Colour/],
    [{ colour: z.number() }, /^colour: .* needs string/],
    [{ created_at: z.object({ seconds: z.number() }) }, /^created_at: .* needs string and not object/],
    [{ smallUnsigned: z.number() }, /^smallUnsigned: the method receives this field as "small_unsigned"/],
  ])('a wrong type is listed (%#)', (shape, message) => {
    expect(about(shape)).toEqual([expect.stringMatching(message)]);
  });
});
