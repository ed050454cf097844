// Tasks while a replica stalls, Redis goes away, or every replica stops.
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from '@jest/globals';
import { useGroup } from '../group.ts';
import { clientOf, colour, seen, withJobs } from './support.ts';
import { Trail, type Entry } from './trail.ts';

const LEASE = 1500;
const group = useGroup(withJobs({ lease: LEASE }));
let trail: Trail;
beforeAll(() => void (trail = new Trail(group.journalFile)));

const clients = () => Promise.all(group.replicas.map(({ url }) => clientOf('extension', url)));
const pids = (event: Entry['event'], tag: string, key?: string) =>
  trail.find({ event, tag, ...(key && { key }) }).map(({ pid }) => pid);

test('a replica that wakes from a stall overwrites nothing, and begins no effect', async () => {
  const [stalling, other] = await clients();
  const { child } = group.replicas[0].process;
  const begin = (tool: string, tag: string, ...steps: object[]) =>
    stalling.create(tool, { tag, steps, deaf: true });
  const ids = {
    // When it wakes, the successor has ended the first, and is still running the next three.
    ended: await begin('durable', 'ended', { gate: 'early' }),
    result: await begin('durable', 'result', { gate: 'late' }),
    effect: await begin('durable', 'effect', { effect: 'pay', gate: 'late' }),
    next: await begin('durable', 'next', { gate: 'late' }, { effect: 'pay' }),
    fragile: await begin('fragile', 'fragile', { gate: 'late' }),
  };
  const tags = Object.keys(ids);
  for (const tag of tags) await seen(trail, { event: tag === 'effect' ? 'began' : 'ran', tag });

  let before: any[];
  child.kill('SIGSTOP');
  try {
    for (const tag of tags.slice(0, -1))
      await seen(trail, { event: tag === 'effect' ? 'began' : 'ran', tag }, 2);
    trail.open('early');
    trail.open(`late-for-${child.pid}`);
    before = [await other.reaches(ids.ended, 'completed'), await other.reaches(ids.fragile, 'failed')];
  } finally {
    child.kill('SIGCONT');
  }
  for (const tag of tags) await seen(trail, { event: 'left', tag, pid: child.pid });
  for (const client of [stalling, other]) {
    expect([await client.get(ids.ended), await client.get(ids.fragile)]).toEqual(before);
    for (const id of [ids.result, ids.effect, ids.next])
      expect((await client.get(id)).status).toBe('working');
  }

  trail.open('late');
  for (const tag of tags.slice(0, -1)) {
    const { pid, values } = (await stalling.reaches(ids[tag], 'completed')).result.structuredContent;
    expect(pids('ran', tag)).toEqual([child.pid, pid]);
    expect(trail.find({ event: 'kept', tag })).toMatchObject(values.pay ? [{ pid, value: values.pay }] : []);
  }
  expect(pids('began', 'next')).toEqual(pids('ran', 'next').slice(1));
  expect(pids('ran', 'fragile')).toEqual([child.pid]);
}, 60_000);

test.each([
  [
    'restarts with its data',
    async (meanwhile: () => void) => {
      // As with `appendonly`, nothing that it has acknowledged is lost.
      await group.redis.command('CLIENT', 'PAUSE', '60000', 'WRITE');
      meanwhile();
      await group.redis.restart();
    },
  ],
  [
    'hangs for longer than a lease',
    async (meanwhile: () => void) => {
      group.redis.pause();
      meanwhile();
      await sleep(2 * LEASE);
      group.redis.resume();
    },
  ],
])(
  'every task completes, and no effect runs twice, when Redis %s',
  async (name, fault) => {
    const all = await clients();
    const gate = name.split(' ')[0];
    const plans = {
      ends: [{ gate }],
      keeps: [{ effect: 'pay', gate }, { effect: 'ship' }],
      asks: [{ gate }, { ask: 'colour' }],
      waits: [{ ask: 'colour' }],
      lasts: [{ gate: `after-${gate}` }],
    };
    const tasks = [];
    for (const tool of ['durable', 'fragile'])
      for (const [kind, steps] of Object.entries(plans)) {
        const tag = `${gate} ${tool} ${kind}`;
        tasks.push({ tag, kind, id: await all[tasks.length % 3].create(tool, { tag, steps }) });
        if (kind === 'waits') await all[0].reaches(tasks.at(-1).id, 'input_required');
        if (kind === 'keeps') await seen(trail, { event: 'began', tag });
      }

    await fault(() => trail.open(gate));
    await group.storeIs(200);
    for (const [n, { id, kind }] of tasks.entries()) {
      if (kind !== 'asks' && kind !== 'waits') continue;
      await all[0].reaches(id, 'input_required');
      await all[(n + 1) % 3].update(id, { colour: colour('teal') });
    }
    await sleep(LEASE);
    trail.open(`after-${gate}`);
    for (const { id, tag, kind } of tasks) {
      const { status } = await all[0].ended(id);
      expect([tag, status, pids('began', tag).length]).toEqual([tag, 'completed', kind === 'keeps' ? 2 : 0]);
      // A restartable one is stopped when its lease cannot be renewed, in case it has a successor.
      if (tag.includes('fragile')) expect([tag, pids('ran', tag).length]).toEqual([tag, 1]);
    }
  },
  60_000,
);

test('when Redis loses its data, tasks are unknown and their methods stop, and new ones run', async () => {
  const [client] = await clients();
  const id = await client.create('durable', { tag: 'lost', steps: [{ gate: 'never' }] });
  await seen(trail, { event: 'ran', tag: 'lost' });
  await group.redis.stop();
  expect((await client.ask('tasks/get', id)).status).toBe(503);
  await group.redis.start();
  await group.storeIs(200);
  await seen(trail, { event: 'aborted', tag: 'lost' });
  expect((await client.ask('tasks/get', id)).error.code).toBe(-32602);
  await client.reaches(await client.create('durable', { tag: 'new', steps: [] }), 'completed');
  expect(pids('ran', 'lost')).toHaveLength(1);
}, 60_000);

test('a task waits in Redis while no replica runs, and its 2025 session goes on', async () => {
  const client = await clientOf('legacy', group.replicas[0].url);
  const steps = [{ effect: 'pay' }, { ask: 'colour' }];
  const id = await client.create('durable', { tag: 'alone', steps });
  await client.reaches(id, 'input_required');
  expect(await Promise.all(group.replicas.map((replica) => replica.stop()))).toEqual([0, 0, 0]);
  await group.replicas[0].start();

  const reply = client.result(id);
  await client.answer(await reply.message('elicitation/create'), colour('teal'));
  const [{ value: pay }] = trail.find({ event: 'began', tag: 'alone' });
  const { pid } = group.replicas[0].process.child;
  expect((await reply.whole).result.structuredContent).toEqual({
    tag: 'alone',
    pid,
    values: { pay, colour: 'teal' },
  });
  expect(pids('began', 'alone')).toHaveLength(1);
}, 60_000);
