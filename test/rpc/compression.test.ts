import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { CodecError } from '../../framework/codec/codec-error.ts';
import { compress, Compression, decompress } from '../../framework/codec/compression.ts';

const seeded = { seed: 931, numRuns: 40 };
const bodies = fc
  .array(fc.tuple(fc.uint8Array({ minLength: 1, maxLength: 300, size: 'max' }), fc.nat(5000)), {
    minLength: 1,
    maxLength: 4,
  })
  .map((runs) => Buffer.concat(runs.map(([unit, extra]) => Buffer.alloc(unit.length + extra, unit))));
const large = Buffer.alloc(300_000, 'a phrase that repeats; ');

describe.each(['Gzip', 'Zlib', 'SnappyStream', 'SnappyBlock'])('%s', (name) => {
  const kind = Compression[name];

  test('gives back what it was given, and refuses it when cut short', async () => {
    await fc.assert(
      fc.asyncProperty(bodies, async (body) => {
        const packed = await compress(kind, body);
        expect((await decompress(kind, packed, body.length)).equals(body)).toBe(true);
        await expect(decompress(kind, packed.subarray(0, -1), body.length)).rejects.toThrow('not valid');
      }),
      seeded,
    );
  });

  test('stops at the limit, to the byte', async () => {
    for (const body of [large, large.subarray(0, 100)]) {
      const packed = await compress(kind, body);
      expect((await decompress(kind, packed, body.length)).equals(body)).toBe(true);
      await expect(decompress(kind, packed, body.length - 1)).rejects.toThrow(`limit of ${body.length - 1}`);
    }
  });

  test('lets other work run during a large body', async () => {
    const packed = await compress(kind, large);
    for (const work of [() => compress(kind, large), () => decompress(kind, packed, large.length)]) {
      let done = false;
      const finished = work().then(() => (done = true));
      // Only a turn of the event loop can finish it, and promises alone give it none.
      for (let step = 0; step < 200; step++) await Promise.resolve();
      expect(done).toBe(false);
      await finished;
    }
  });

  test('meets damage with a codec error or a body within the limit', async () => {
    await fc.assert(
      fc.asyncProperty(bodies, fc.nat(), fc.nat(255), async (body, at, value) => {
        const packed = await compress(kind, body);
        packed[at % packed.length] = value;
        const result = await decompress(kind, packed, body.length).catch((error) => error);
        expect(result instanceof CodecError || result.length <= body.length).toBe(true);
      }),
      seeded,
    );
  });
});

test.each([
  ['a literal of nearly 2^32 bytes', '05fcfaffffff00'],
  ['fewer bytes than it announces', '050061'],
  ['more bytes than it announces', '010061fe0100'],
  ['a copy from before its start', '0500610102'],
])('a snappy block with %s is refused', async (_, hex) => {
  await expect(decompress(Compression.SnappyBlock, Buffer.from(hex, 'hex'), 1000)).rejects.toThrow(
    'not valid snappy',
  );
});

test('a snappy stream is checked against its checksum, and may be padded', async () => {
  const packed = await compress(Compression.SnappyStream, Buffer.from('short'));
  const padded = Buffer.concat([packed, Buffer.from('fe0200000000', 'hex')]);
  expect(String(await decompress(Compression.SnappyStream, padded, 100))).toBe('short');
  packed[packed.length - 1] ^= 1;
  await expect(decompress(Compression.SnappyStream, packed, 100)).rejects.toThrow('not valid snappy');
});

test('lz4 is refused with the choices', async () => {
  await expect(decompress(6, Buffer.from('x'), 100)).rejects.toThrow('compression 6 is not supported; use 0');
});
