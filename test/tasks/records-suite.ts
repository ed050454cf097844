import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { beforeEach, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { newTaskId, TaskRecords } from '../../framework/mcp/tasks/records.ts';
import type { Ledger } from '../../framework/store/ledger.ts';
import type { Store } from '../../framework/store/store.ts';
import { exactJson, parseExact } from '../../framework/transport/mcp/messages.ts';
import { until } from '../support/until.ts';

const LONG = 60_000;
export const CONFIG = { lease: LONG, max: 1000, max_per_caller: 1000, max_bytes: 2 ** 26 };
export const TASK = { owner: 'token:ann', tool: 'work', scopes: ['write'], ttl: LONG };
export const ANN = { id: 'ann', scopes: ['write'] };
const CALL = {
  params: '{"name":"work","arguments":{"card":"SECRET"}}',
  caller: { ...ANN, claims: { note: 'SECRET' } },
  client: { revision: '2026-07-28', capabilities: {} },
  headers: { 'x-tenant': 'a' },
  metadata: { text: 'é', bytes: Buffer.from([255, 0]) },
  peer: '127.0.0.1',
};
export const restartable = () => ({
  ...TASK,
  restart: { call: CALL, journal: { answers: new Map(), effects: new Map() } },
});
export const result = (text: string) => ({
  result: JSON.stringify({ text }),
  isError: false,
  revision: '2026-07-28',
  wraps: false,
});
const question = (message = 'Sure?') => ({ method: 'elicitation/create', params: { message } });
const YES = { action: 'accept' };
const DIED = { code: -32603, message: 'Its replica stopped.' };

/** A store whose ledger calls go through `around`. */
function intercepted(store: Store, around: (send: () => Promise<any>, name: string) => Promise<any>): Store {
  const wrap = (ledger: Ledger) =>
    Object.fromEntries(
      ['create', 'get', 'change', 'lapsed'].map((name) => [
        name,
        (...args) => around(() => ledger[name](...args), name),
      ]),
    );
  return {
    ledger: async (name) => wrap(await store.ledger(name)),
    publish: store.publish.bind(store),
    subscribe: store.subscribe.bind(store),
  } as unknown as Store;
}

const LOST = new Error('lost');
async function retried<T>(send: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await send();
    } catch (error) {
      if (error !== LOST) throw error;
    }
  }
}

export function recordsSuite(stores: () => [Store, Store]): void {
  let [here, there]: TaskRecords[] = [];
  let ledger: Ledger;
  let service: string;
  beforeEach(async () => {
    service = randomUUID();
    [here, there] = stores().map((store) => new TaskRecords(store, service));
    ledger = await stores()[0].ledger(`tasks:${service}`);
  });
  const begin = async (task: any = TASK, config = {}) => {
    const holder = here.holder(newTaskId());
    expect(await holder.create(task, { ...CONFIG, ...config })).toMatchObject({ status: 'working' });
    return [holder, holder.id] as const;
  };

  test('a task is unknown to other callers, without its scopes, and under a malformed id', async () => {
    const [, id] = await begin({ ...TASK, redact: ['card'] });
    expect(await there.find(id, ANN)).toMatchObject({ ...TASK, id, redact: ['card'], questions: {} });
    for (const caller of [
      undefined,
      { ...ANN, id: 'bob' },
      { ...ANN, scopes: [] },
      { ...ANN, tenant: 't' },
    ]) {
      expect(await there.find(id, caller)).toBeUndefined();
      expect(await there.list(caller)).toEqual({ tasks: [] });
    }
    const sealed = new TaskRecords(
      intercepted(stores()[0], () => Promise.reject(LOST)),
      service,
    );
    for (const bad of [[id], 7, null, '', `${id}\n`, `{a}${id}`, 'a'.repeat(65)])
      expect(await sealed.find(bad, ANN)).toBeUndefined();
    await expect(there.list(ANN, '*')).rejects.toThrow('Invalid cursor');
  });

  test('a list is paged', async () => {
    const ids = (await Promise.all(Array.from({ length: 51 }, () => begin()))).map(([, id]) => id).sort();
    const first = await there.list(ANN);
    const second = await there.list(ANN, first.nextCursor);
    expect([...first.tasks, ...second.tasks].map(({ id }) => id)).toEqual(ids);
    expect([second.tasks.length, second.nextCursor]).toEqual([1, undefined]);
  });

  test('one caller gets half of the bytes, and callers without auth get all', async () => {
    const fill = async (owner: string, records = here) => {
      for (let count = 0; ; count++) {
        const made = await records
          .holder(newTaskId())
          .create({ ...TASK, owner }, { ...CONFIG, max_bytes: 6000 });
        if (typeof made === 'string') return [count, made];
      }
    };
    expect(await fill('ann')).toEqual([2, 'max_bytes_per_caller']);
    expect(await fill('bob')).toEqual([2, 'max_bytes']);
    expect(await fill('', new TaskRecords(stores()[0], `${service}-open`))).toEqual([4, 'max_bytes']);
  });

  test('answers may be partial, count once, and never reach a later question', async () => {
    const [holder, id] = await begin();
    const keys = ['a', 'b', '__proto__'];
    await Promise.all([...keys, 'a'].map((key) => holder.ask(key, question(key))));
    expect(Object.keys((await there.read(id)).questions)).toEqual(keys);
    expect((await there.list(ANN)).tasks).toMatchObject([{ status: 'input_required' }]);
    await expect(there.answer(id, { a: YES, b: 'yes' })).rejects.toThrow('must be an object');
    const wide = '{"content":{"n":12345678901234567891}}';
    expect(await there.answer(id, { a: parseExact(wide), unknown: 1 })).toBe(1);
    expect(await there.answer(id, { a: YES })).toBe(0);
    await holder.ask('a', question());
    await holder.withdraw('b');
    await holder.ask('b', question('again'));
    expect(await there.answer(id, JSON.parse('{"b":{"late":1},"__proto__":{}}'))).toBe(1);
    expect((await there.read(id)).questions).toEqual({ 'b-2': question('again') });
    await there.answer(id, { 'b-2': YES });
    const answers = await holder.answers([...keys, 'never']);
    expect([...answers].map(([key, answer]) => `${key} ${exactJson(answer)}`)).toEqual([
      `a ${wide}`,
      'b {"action":"accept"}',
      '__proto__ {}',
    ]);
    expect((await there.read(id)).status).toBe('working');
  });

  test('answers that come at once do not make each other begin again', async () => {
    const [holder, id] = await begin();
    const keys = Array.from({ length: 20 }, (_, n) => `${n}\ud800`);
    for (const key of keys) await holder.ask(key, question());
    let steps = 0;
    const records = new TaskRecords(
      intercepted(stores()[1], (send) => (steps++, send())),
      service,
    );
    await Promise.all(keys.map((key) => records.answer(id, { [key.toWellFormed()]: YES })));
    expect([(await holder.answers(keys)).size, steps]).toEqual([20, 40]);
  });

  test('a record that arrives after its creator has given up is never run', async () => {
    const held = [];
    const slow = intercepted(stores()[0], (send, name) =>
      name === 'create' && held.push(send) ? Promise.reject(LOST) : send(),
    );
    const holder = new TaskRecords(slow, service).holder(newTaskId());
    await expect(holder.create(restartable(), { ...CONFIG, lease: 0 })).rejects.toBe(LOST);
    expect(await holder.finish({ error: DIED })).toBe(false);
    await held[0]();
    const [lapsed] = await there.lapsed(1);
    expect(await there.holder(holder.id).takeOver(lapsed, LONG)).toBeUndefined();
    expect(await there.holder(holder.id).abandon(lapsed, DIED)).toBe(true);
  });

  test('a write of the holder between every two steps holds up neither an answer nor a cancellation', async () => {
    const [holder, id] = await begin(restartable());
    await holder.ask('a', question());
    let steps = 0;
    const busy = intercepted(stores()[1], async (send) => {
      await Promise.all([holder.renew(LONG), holder.report(`${++steps}`), holder.effect(`${steps}`, '1')]);
      return send();
    });
    expect(await new TaskRecords(busy, service).answer(id, { a: YES })).toBe(1);
    expect(await new TaskRecords(busy, service).cancel(id)).toMatchObject({ cancelled: true });
    expect(steps).toBe(4);
  });

  test('a successor gets the call, the questions and the journal, and its predecessor can write nothing', async () => {
    const task = restartable();
    task.restart.journal.answers.set('before', YES);
    task.restart.journal.effects.set('before', '0');
    const [first, id] = await begin(task, { lease: 0 });
    for (const key of ['open', 'meanwhile']) await first.ask(key, question());
    for (const key of ['cut', 'done\ud800', 'failed']) await first.effect(key);
    await first.effect('done\ud800', '{"a":1}');
    await first.effect('done\ud800');
    await first.forgetEffect('failed');
    await first.report('half');
    const [lapsed] = await there.lapsed(9);
    await here.answer(id, { meanwhile: YES });

    const second = there.holder(id);
    const taken = await second.takeOver(lapsed, LONG);
    expect(taken).toMatchObject({
      attempt: 2,
      call: CALL,
      task: { questions: { open: question() }, message: 'half' },
    });
    expect(Object.fromEntries(taken.journal.answers)).toEqual({ before: YES, meanwhile: YES });
    expect(Object.fromEntries(taken.journal.effects)).toStrictEqual({
      before: '0',
      cut: undefined,
      'done\ud800': '{"a":1}',
    });
    const stored = await ledger.get(id);
    const writes = [
      first.renew(0),
      first.report('x'),
      first.ask('x', question()),
      first.withdraw('open'),
      first.effect('x'),
      first.forgetEffect('cut'),
      first.commit(),
      first.release(),
      first.finish(result('stale')),
      here.holder(id).abandon(lapsed, DIED),
    ];
    expect(await Promise.all(writes)).not.toContain(true);
    expect(await here.holder(id).takeOver(lapsed, LONG)).toBeUndefined();
    expect(await ledger.get(id)).toEqual(stored);
    await second.report('more');
    expect((await here.read(id)).version).toBe(taken.task.version + 1);
  });

  test('a write whose reply was lost knows its own success when it is sent again', async () => {
    let loses = false;
    const lossy = intercepted(stores()[0], async (send, name) => {
      const reply = await send();
      if (!loses || name === 'get') return reply;
      loses = false;
      throw LOST;
    });
    const twice = async (write: () => Promise<unknown>) => {
      loses = true;
      await expect(write()).rejects.toBe(LOST);
      return write();
    };
    const id = newTaskId();
    const [first, second] = [1, 2].map(() => new TaskRecords(lossy, service).holder(id));
    expect(await twice(() => first.create(restartable(), { ...CONFIG, max: 1 }))).toMatchObject({ id });
    expect(await twice(() => first.ask('a', question()))).toBe(true);
    expect(await twice(() => first.release())).toBe(true);
    const [lapsed] = await there.lapsed(1);
    expect(await twice(() => second.takeOver(lapsed, LONG))).toMatchObject({
      attempt: 2,
      task: { version: 1 },
    });
    expect(await twice(() => second.commit())).toBe(true);
    expect(await twice(() => second.finish(result('done')))).toBe(true);
    expect(await first.finish(result('done'))).toBe(false);
  });

  test('handovers do not count as crashes, and a renewal in time keeps a task', async () => {
    let [holder, id] = await begin(restartable(), { lease: 0 });
    const [stale] = await there.lapsed(9);
    await holder.renew(LONG);
    expect(await there.holder(id).takeOver(stale, LONG)).toBeUndefined();
    expect(await there.holder(id).abandon(stale, DIED)).toBe(false);
    const seen = [];
    for (const crash of [false, true, false, true]) {
      await (crash ? holder.renew(0) : holder.release());
      const [lapsed] = await there.lapsed(9);
      seen.push([lapsed.attempt, lapsed.crashes, lapsed.released]);
      await (holder = there.holder(id)).takeOver(lapsed, LONG);
    }
    expect(seen.join(' ')).toBe('1,0,true 2,1,false 3,1,true 4,2,false');
  });

  test('a committing task is not cancelled, handed over or run again', async () => {
    const [holder, id] = await begin(restartable(), { lease: 0 });
    const [before] = await there.lapsed(9);
    expect(await holder.commit()).toBe(true);
    expect(await there.cancel(id)).toMatchObject({ cancelled: false, task: { status: 'working' } });
    expect(await holder.release()).toBe(false);
    const [after] = await there.lapsed(9);
    expect(after).toMatchObject({ committing: true, restartable: false });
    for (const lapsed of [before, after])
      expect(await there.holder(id).takeOver(lapsed, LONG)).toBeUndefined();
    expect(await there.holder(id).abandon(after, DIED)).toBe(true);
    expect(await here.outcome(id)).toEqual({ error: DIED });
    expect(await here.read(id)).toMatchObject({ status: 'failed', message: DIED.message });
  });

  test.each(['completed', 'failed', 'cancelled'])('once %s, it keeps nothing of its run', async (status) => {
    const [holder, id] = await begin(restartable(), { lease: 0 });
    for (const key of ['SECRET', 'open']) await holder.ask(key, question('SECRET'));
    await Promise.all([
      there.answer(id, { SECRET: YES }),
      holder.effect('SECRET', '1'),
      holder.report('SECRET'),
    ]);
    const outcome = { completed: result('LARGE'), failed: { error: DIED } }[status];
    await (outcome ? holder.finish(outcome) : there.cancel(id));
    expect(JSON.stringify(await ledger.get(id))).not.toContain('SECRET');
    expect([await there.outcome(id), await there.lapsed(9)]).toEqual([outcome, []]);
    const read = [];
    const spied = intercepted(stores()[1], async (send) => read[read.push(await send()) - 1]);
    expect(await new TaskRecords(spied, service).find(id, ANN)).toMatchObject({ status });
    expect(JSON.stringify(read)).not.toContain('LARGE');
  });

  test('a record in a newer format is neither read nor written', async () => {
    const [holder, id] = await begin(restartable(), { lease: 0 });
    await holder.ask('a', question());
    const [lapsed] = await there.lapsed(9);
    await ledger.change(id, { expect: {}, set: { v: '2', head: 'not JSON' } });
    const stored = await ledger.get(id);
    for (const read of [
      () => there.find(id, ANN),
      () => there.outcome(id),
      () => there.cancel(id),
      () => there.answer(id, { a: YES }),
    ])
      await expect(read()).rejects.toMatchObject({ status: 503, message: expect.stringContaining('newer') });
    expect(await there.find(id, { ...ANN, id: 'bob' })).toBeUndefined();
    expect([await holder.finish(result('')), await there.holder(id).abandon(lapsed, DIED)]).toEqual([
      false,
      false,
    ]);
    expect([await there.list(ANN), await there.lapsed(9)]).toEqual([{ tasks: [] }, []]);
    expect(await ledger.get(id)).toEqual(stored);
  });

  test('lapsed tasks that are not wanted hide none behind them', async () => {
    await Promise.all(Array.from({ length: 55 }, () => begin(restartable(), { lease: 0 })));
    const [, id] = await begin(TASK, { lease: 2 });
    const [found] = await until(async () => {
      const lapsed = await there.lapsed(1, (each) => !each.restartable);
      return lapsed.length > 0 && lapsed;
    });
    expect(found.task.id).toBe(id);
  });

  test("a watcher hears of each change in its own context, and of a task's expiry", async () => {
    const [holder, id] = await begin();
    const context = new AsyncLocalStorage<string>();
    const heard = [];
    const listener = (task) => heard.push(`${context.getStore()} ${task?.status} ${task?.message}`);
    const stop = await context.run('watcher', () => there.watch(id, listener));
    const steps = [
      () => holder.report('half'),
      () => holder.ask('a', question()),
      () => here.answer(id, { a: YES }),
      () => here.cancel(id),
    ];
    for (const [n, step] of steps.entries()) {
      await context.run('writer', step);
      await until(() => heard.length > n + 1, 4000);
    }
    await stop();
    const states = [
      'working undefined',
      'working half',
      'input_required half',
      'working half',
      'cancelled undefined',
    ];
    expect(heard).toEqual(states.map((state) => `watcher ${state}`));

    const [, brief] = await begin({ ...TASK, ttl: 20 });
    const end = await there.watch(brief, listener);
    await until(() => heard.at(-1) === 'undefined undefined undefined', 4000);
    await end();
  });

  test('whatever races and whichever replies are lost, one ending wins and its writer knows it', async () => {
    const step = fc.constantFrom(
      'finish',
      'cancel',
      'commit',
      'answer',
      'answer',
      'ask',
      'release',
      'take',
      'take',
      'abandon',
      'report',
    );
    const endings = new Set();
    const property = fc.asyncProperty(
      fc.scheduler(),
      fc.array(fc.array(step, { minLength: 1, maxLength: 4 }), { minLength: 3, maxLength: 4 }),
      fc.array(fc.boolean(), { maxLength: 40, size: 'max' }),
      async (scheduler, actors, losses) => {
        const name = randomUUID();
        const truth = new TaskRecords(stores()[0], name);
        const id = newTaskId();
        const [lost, states] = [[...losses], []];
        const shaky = stores().map((store) => {
          const around = (send) =>
            scheduler.schedule(Promise.resolve()).then(async () => {
              const reply = await send();
              if (lost.shift()) throw LOST;
              return reply;
            });
          return new TaskRecords(intercepted(store, around), name);
        });
        const first = shaky[0].holder(id);
        const claims = { endings: [], attempts: [], commits: 0, answers: 0 };
        const act = async (steps: string[], n: number) => {
          const records = shaky[n % 2];
          let holder = first;
          for (const kind of steps) {
            if (kind === 'finish') {
              // One run has one outcome.
              const outcome = result(names.get(holder));
              if (await retried(() => holder.finish(outcome))) claims.endings.push(outcome);
            } else if (kind === 'cancel') {
              if ((await retried(() => records.cancel(id))).task.status === 'cancelled')
                claims.endings.push('cancelled');
            } else if (kind === 'commit') claims.commits += Number(await retried(() => holder.commit()));
            else if (kind === 'answer') {
              const taken = await retried(() => records.answer(id, { a: { n } }));
              claims.answers += taken;
            } else if (kind === 'ask') await retried(() => holder.ask('a', question()));
            else if (kind === 'report') await retried(() => holder.report(`${n}`));
            else if (kind === 'release') await retried(() => holder.release());
            else {
              const [lapsed] = await retried(() => records.lapsed(1));
              const next = records.holder(id);
              if (lapsed && kind === 'abandon') {
                const error = { code: 1, message: `${n}` };
                if (await retried(() => next.abandon(lapsed, error))) claims.endings.push({ error });
              } else if (lapsed) {
                const taken = await retried(() => next.takeOver(lapsed, 0));
                if (!taken) continue;
                claims.attempts.push(taken.attempt);
                names.set((holder = next), `${taken.attempt}`);
              }
            }
            states.push(await truth.read(id));
          }
        };
        const names = new Map([[first, '1']]);
        await scheduler.waitFor(retried(() => first.create(restartable(), { ...CONFIG, lease: 0 })));
        await scheduler.waitFor(retried(() => first.ask('a', question())));
        await scheduler.waitFor(Promise.all(actors.map(act)));

        const task = await truth.read(id);
        const ending = task.status === 'cancelled' ? 'cancelled' : await truth.outcome(id);
        endings.add(task.status);
        expect(claims.endings.length > 0).toBe(ending !== undefined);
        for (const claim of claims.endings) expect(claim).toEqual(ending);
        if (claims.commits > 0) expect(task.status).not.toBe('cancelled');
        expect(new Set(claims.attempts).size).toBe(claims.attempts.length);
        expect(claims.answers).toBeLessThanOrEqual(1);
        const final = states.findIndex(({ status }) => !['working', 'input_required'].includes(status));
        if (final >= 0) for (const state of states.slice(final)) expect(state).toEqual(task);
        expect((await truth.usage()).records).toBe(1);
      },
    );
    await fc.assert(property, { seed: 18, numRuns: 30 });
    expect([...endings]).toEqual(expect.arrayContaining(['completed', 'failed', 'cancelled']));
  });
}
