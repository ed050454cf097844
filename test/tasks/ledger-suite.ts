import { randomUUID } from 'node:crypto';
import { beforeEach, expect, test } from '@jest/globals';
import fc from 'fast-check';
import type { Ledger } from '../../framework/store/ledger.ts';
import type { Store } from '../../framework/store/store.ts';
import { until } from '../support/until.ts';

export const ROOMY = { max: 1e6, maxPerOwner: 1e6, maxBytes: 1e8, maxBytesPerOwner: 1e8 };
export const record = (more = {}) => ({ fields: {}, owner: 'ann', ttl: 60_000, ...more });

export function ledgerSuite(stores: () => [Store, Store]): void {
  let [one, other]: Ledger[] = [];
  const open = async () => {
    const name = `a:${randomUUID()}`;
    [one, other] = await Promise.all(stores().map(async (store) => store.ledger(name)));
  };
  beforeEach(open);

  test('of racing writers, one creates a record and one changes it', async () => {
    const created = [one, other, one].map((ledger) =>
      ledger.create('k', record({ fields: { n: '' } }), ROOMY),
    );
    expect((await Promise.all(created)).sort()).toEqual(['created', 'exists', 'exists']);
    const changes = [one, other, one].map((ledger, n) =>
      ledger.change('k', { expect: { n: '' }, set: { n: `${n}` } }),
    );
    const made = await Promise.all(changes);
    expect(made.filter(Boolean)).toHaveLength(1);
    expect(await other.get('k')).toEqual({ n: `${made.indexOf(true)}` });
    expect(await other.get('k', ['absent'])).toEqual({});
    expect(await other.get('absent', ['n'])).toBeUndefined();
    expect(await other.change('absent', { expect: {}, set: { n: '1' } })).toBe(false);
  });

  test('a record ends on time however it is used, and takes its counts with it', async () => {
    await one.create('stays', record(), ROOMY);
    await one.create('k', record({ ttl: 60, lease: 0, fields: { a: 'old' } }), ROOMY);
    await until(
      async () => !(await other.change('k', { expect: {}, set: { b: 'x'.repeat(100) }, lease: 0 })),
    );
    await until(async () => !(await one.get('k')));
    expect(await one.usage()).toEqual({ records: 1, bytes: 1024 });
    expect([await one.lapsed(9), await one.keysOf('ann', '', 9)]).toEqual([[], ['stays']]);
    expect(await one.create('k', record({ owner: 'bob' }), ROOMY)).toBe('created');
    expect(await one.get('k')).toEqual({});
  });

  test('when full it refuses, and removes nothing', async () => {
    const limits = { ...ROOMY, max: 3, maxPerOwner: 2 };
    const outcomes = [];
    for (const [key, owner] of ['ann', 'ann', 'ann', 'bob', 'bob'].entries())
      outcomes.push(await one.create(`${key}`, record({ owner }), limits));
    expect(outcomes).toEqual(['created', 'created', 'maxPerOwner', 'created', 'max']);
    expect([await other.keysOf('ann', '', 9), await other.keysOf('ann', '0', 9)]).toEqual([
      ['0', '1'],
      ['1'],
    ]);
    expect(await other.get('2')).toBeUndefined();
  });

  test('an owner that grows past every bound in bytes does not shut out the rest', async () => {
    const limits = { ...ROOMY, maxBytes: 4096, maxBytesPerOwner: 2048 };
    await one.create('a', record(), limits);
    expect(await one.change('a', { expect: {}, set: { result: 'x'.repeat(9000) } })).toBe(true);
    const outcomes = [];
    for (const [key, owner] of ['ann', 'bob', 'cy', 'di'].entries())
      outcomes.push(await other.create(`${key}`, record({ owner }), limits));
    expect(outcomes).toEqual(['maxBytesPerOwner', 'created', 'created', 'maxBytes']);
  });

  test('a change with limits is refused if it would grow past one', async () => {
    for (const owner of ['ann', 'bob']) await one.create(owner, record({ owner }), ROOMY);
    const limits = { maxBytes: 4000, maxBytesPerOwner: 2500 };
    const put = (key, size, more = {}) =>
      other.change(key, { expect: {}, set: { a: 'x'.repeat(size - 1) }, limits, ...more });
    expect([await put('ann', 1477), await put('ann', 1476)]).toEqual(['full', true]);
    expect([await put('bob', 477, { lease: 0 }), await put('bob', 476)]).toEqual(['full', true]);
    expect([await put('bob', 999, { limits: undefined }), await put('bob', 998)]).toEqual([true, true]);
    expect([await one.usage(), await one.lapsed(1)]).toEqual([{ records: 2, bytes: 4522 }, []]);
  });

  test('many records that end together leave room at once', async () => {
    const keys = Array.from({ length: 250 }, (_, n) => `${n}`);
    await one.create('stays', record(), ROOMY);
    await Promise.all(keys.map((key) => one.create(key, record({ ttl: 100, lease: 0 }), ROOMY)));
    await until(async () => !(await one.get('249')));
    expect(await other.create('new', record(), { ...ROOMY, max: 2 })).toBe('created');
    expect(await other.usage()).toEqual({ records: 2, bytes: 2048 });
    expect(await other.lapsed(9)).toEqual([]);
  });

  test('leases lapse, are renewed and are removed', async () => {
    for (const [key, lease] of Object.entries({ second: 30, first: 0, held: 60_000, none: undefined }))
      await one.create(key, record({ lease: key === 'second' ? 60_000 : lease }), ROOMY);
    await one.change('second', { expect: {}, set: {}, lease: 30 });
    await until(async () => (await other.lapsed(9)).length === 2);
    expect([await other.lapsed(1), await other.lapsed(1, 1)]).toEqual([['first'], ['second']]);
    const take = (key) => other.change(key, { expect: {}, set: {}, ifLapsed: true, lease: 60_000 });
    expect(await Promise.all(['first', 'first', 'held', 'none'].map(take))).toEqual([
      true,
      false,
      false,
      false,
    ]);
    await one.change('second', { expect: {}, set: { a: '1' } });
    expect(await other.lapsed(9)).toEqual(['second']);
    await one.change('second', { expect: {}, set: {}, lease: null });
    expect(await other.lapsed(9)).toEqual([]);
  });

  test('any changes leave the fields and bytes that a model has', async () => {
    const name = fc.constantFrom('a', 'owner', 'bytes', 'ends', '', 'é', '__proto__');
    const value = fc.constantFrom(undefined, '', '1', '日本😀', 'x'.repeat(5000));
    const fields = (maxLength) => fc.array(fc.tuple(name, value), { maxLength }).map(Object.fromEntries);
    const change = fc.record({
      expect: fields(1),
      set: fields(3),
      keep: fc.option(fc.array(name), { nil: undefined, freq: 2 }),
    });
    const property = fc.asyncProperty(fc.array(change, { minLength: 8 }), async (changes) => {
      await open();
      await one.create('k', record(), ROOMY);
      let model = new Map<string, string>();
      for (const each of changes) {
        const holds = Object.entries(each.expect).every(([field, text]) => model.get(field) === text);
        expect(await one.change('k', each)).toBe(holds);
        if (!holds) continue;
        const kept = [...model].filter(([field]) => each.keep?.includes(field) ?? true);
        model = new Map(
          [...new Map([...kept, ...Object.entries<string>(each.set)])].filter(
            ([, text]) => text !== undefined,
          ),
        );
      }
      expect(new Map(Object.entries(await other.get('k')))).toEqual(model);
      expect((await other.usage()).bytes).toBe(1024 + Buffer.byteLength([...model].flat().join('')));
    });
    await fc.assert(property, { seed: 18, numRuns: 20 });
  });
}
