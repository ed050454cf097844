// 200 tasks run through a rolling restart and a SIGKILL. One run, and then a test for each promise.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from '@jest/globals';
import { until } from '../../support/until.ts';
import { useGroup } from '../group.ts';
import { Follower, type Plan } from './follower.ts';
import type { Step } from './jobs.ts';
import { CALLERS, clientOf, FORMS, withJobs } from './support.ts';
import { Trail, type Entry } from './trail.ts';

const LEASE = 3000;
const COOKIE = 'session=cookie-0123456789';
const PER_STAGE = 50;
/** Each stage begins its share of the tasks, and then stops a replica under them and those that are still running. */
const STAGES = [
  { replica: 0, signal: 'SIGTERM' },
  { replica: 1, signal: 'SIGTERM' },
  { replica: 2, signal: 'SIGTERM' },
  { replica: 0, signal: 'SIGKILL' },
] as const;
const KILL = 3;

const group = useGroup(withJobs({ lease: LEASE }));
let trail: Trail;

// The gates of a stage open in this order: `before` the signal, `during` the stop, and `after` the new start.
const from = (stage: number, steps: (stage: number) => Step[]) =>
  STAGES.flatMap((_, each) => (each < stage ? [] : steps(each)));
const held = (stage: number): Step[] => [
  { gate: `before-${stage}` },
  { effect: `held-${stage}`, gate: `during-${stage}` },
];
const racing = (stage: number): Step[] => [
  { gate: `before-${stage}` },
  ...Array.from({ length: 6 }, (_, n) => ({ effect: `racing-${stage}-${n}`, ms: 20 + n * 20 })),
];
const ASK = { ask: 'colour' };

const KINDS = {
  /** Inside an effect at each signal. */
  held: (stage) => ({ tool: 'durable', steps: from(stage, held) }),
  /** Anywhere among short effects at each signal. */
  racing: (stage) => ({ tool: 'durable', steps: [...from(stage, racing), { gate: `after-${KILL}` }] }),
  answered: (stage) => ({ tool: 'durable', steps: [ASK, ...from(stage, held)], answers: () => true }),
  /** Its question is open while its replica stops. */
  asking: (stage) => ({
    tool: 'durable',
    steps: [ASK, { gate: `after-${KILL}` }],
    answers: () => trail.isOpen(`after-${stage}`),
  }),
  /** Cancelled while its replica stops. */
  cancelled: () => ({ tool: 'durable', steps: [{ gate: 'never' }] }),
  fragile: (stage) => ({ tool: 'fragile', steps: held(stage) }),
  'fragile-asking': (stage) => ({
    tool: 'fragile',
    steps: [ASK],
    answers: () => trail.isOpen(`during-${stage}`),
  }),
  /** Cancelled about when it ends. */
  'fragile-cancelled': (stage) => ({ tool: 'fragile', steps: [{ gate: `during-${stage}`, ms: 10 }] }),
} satisfies Record<string, (stage: number) => Pick<Plan, 'tool' | 'steps' | 'answers'>>;
type Kind = keyof typeof KINDS;

const tasks: (Follower & { kind: Kind; stage: number })[] = [];
const outcomes = new Map<Follower, { result?: any; error?: any }>();
/** For each stage: the process, its exit code, when it was signalled and replaced, and the tasks that it was running. */
const stops: { pid: number; code: number; at: number; over: number; hit: typeof tasks }[] = [];
const entries: Entry[] = [];
const entriesByTag = new Map<string, Entry[]>();
const SECRETS = [...Object.values(CALLERS), COOKIE];
const AN_ARGUMENT = `before-${KILL}`;
/** Which of those Redis was sent. */
const sent = new Set<string>();

function readTrail() {
  for (const entry of trail.find().slice(entries.length)) {
    entries.push(entry);
    if (!entriesByTag.get(entry.tag)?.push(entry)) entriesByTag.set(entry.tag, [entry]);
  }
}

const only = (some: Entry[], event: Entry['event']) => some.filter((entry) => entry.event === event);
const of = ({ plan }: Follower, event: Entry['event']) => only(entriesByTag.get(plan.tag) ?? [], event);
const tags = (some: Follower[]) => some.map(({ plan }) => plan.tag);

async function eachOf<Item>(items: Item[], action: (item: Item) => Promise<unknown>) {
  const queue = [...items];
  const worker = async () => {
    while (queue.length > 0) await action(queue.shift());
  };
  await Promise.all(Array.from({ length: 4 }, worker));
}

const clients = new Map<string, Promise<any>>();
function clientFor({ form, token }: Plan, url: string) {
  const key = `${form} ${token} ${url}`;
  if (!clients.has(key)) clients.set(key, clientOf(form, url, token, { cookie: COOKIE }));
  return clients.get(key);
}

async function beginTasks(stage: number) {
  const kinds = Object.keys(KINDS) as Kind[];
  const tokens = Object.values(CALLERS);
  await eachOf([...Array(PER_STAGE).keys()], async (n) => {
    const [form, kind] = [FORMS[n % 2], kinds[(n >> 1) % kinds.length]];
    const tag = `${kind}/${form}/${stage}.${n}`;
    const plan: Plan = { tag, form, token: tokens[n % tokens.length], ...KINDS[kind](stage) };
    plan.steps = [{ effect: 'first' }, ...plan.steps, { effect: 'last' }];
    // One of each kind and form begins on the replica that is about to stop. All else goes through nginx.
    const url = n < 2 * kinds.length ? group.replicas[STAGES[stage].replica].url : group.url;
    const id = await (await clientFor(plan, url)).create(plan.tool, { tag, steps: plan.steps });
    tasks.push(Object.assign(new Follower(plan, id, await clientFor(plan, group.url)), { kind, stage }));
  });
}

/** Waits until no task is `behind`, and else names those that are. */
async function caughtUp(what: string, behind: (task: (typeof tasks)[number]) => boolean) {
  const late = () => (readTrail(), tags(tasks.filter(behind)));
  for (const deadline = Date.now() + 40_000; late().length > 0; await sleep(50))
    if (Date.now() > deadline) throw new Error(`These never ${what}: ${late().join(', ')}`);
}

async function runStage(stage: number) {
  const replica = group.replicas[STAGES[stage].replica];
  const { pid } = replica.process.child;
  const holds = ({ plan }: Follower) => plan.steps.some(({ effect }) => effect === `held-${stage}`);
  await beginTasks(stage);
  await caughtUp('asked', (task) => Boolean(task.plan.answers) && task.asked.length === 0);
  await caughtUp('went on', (task) => task.kind === 'answered' && of(task, 'answered').length === 0);
  trail.open(`before-${stage}`);
  await caughtUp('held', (task) => holds(task) && of(task, 'began').at(-1)?.key !== `held-${stage}`);

  const here = (task: Follower, event: Entry['event']) => of(task, event).filter((each) => each.pid === pid);
  const hit = tasks.filter((task) => here(task, 'ran').length > here(task, 'left').length);
  const at = Date.now();
  const stopped = replica.stop(STAGES[stage].signal);
  // The held effects go on until the replica has died, or has begun to hand tasks over.
  await (stage === KILL
    ? stopped
    : until(() => trail.find({ event: 'aborted', pid }).some((entry) => entry.at >= at)));
  trail.open(`during-${stage}`);
  const unwanted = tasks.filter((task) => task.stage === stage && task.kind.endsWith('cancelled'));
  await eachOf(unwanted, (task) => task.cancel());
  const code = await stopped;
  await replica.start();
  stops.push({ pid, code, at, over: Date.now(), hit });
  trail.open(`after-${stage}`);
}

beforeAll(async () => {
  trail = new Trail(group.journalFile);
  // Whatever Redis is sent, since a look at the end would miss what a task held while it ran.
  const monitor = connect(group.redis.port, '127.0.0.1').setEncoding('latin1');
  monitor.write('MONITOR\r\n');
  await once(monitor, 'data');
  let latest = '';
  monitor.on('data', (text) => {
    latest = latest.slice(-100) + text;
    for (const each of [...SECRETS, AN_ARGUMENT]) if (latest.includes(each)) sent.add(each);
  });

  let polling = true;
  const polls = (async () => {
    for (; polling; await sleep(200)) await eachOf(tasks, (task) => task.poll());
  })();
  try {
    for (const stage of STAGES.keys()) await Promise.race([runStage(stage), polls]);
    await caughtUp('ended', (task) => !task.ending);
    // Any lease that was left behind has lapsed after this.
    await sleep(LEASE);
  } finally {
    polling = false;
    await polls.finally(() => monitor.destroy());
  }
  await eachOf(tasks, async (task) => {
    for (const { url } of group.replicas) await task.poll(await clientFor(task.plan, url));
    outcomes.set(task, await task.outcome());
  });
  readTrail();
  printFigures();
}, 300_000);

/** Each effect of each task, with its entries in order. */
function effects() {
  const all = new Map<string, Entry[]>();
  for (const entry of entries.filter(({ event }) => ['began', 'ended', 'kept'].includes(event))) {
    const name = `${entry.tag} ${entry.key}`;
    all.set(name, [...(all.get(name) ?? []), entry]);
  }
  return [...all.values()];
}

/** The runs of effects that were followed by another. */
const repeated = () => effects().flatMap((effect) => only(effect, 'began').slice(0, -1));

test('each drain and the kill met running tasks of every kind and form', () => {
  expect(stops.map(({ code }) => code)).toEqual([0, 0, 0, null]);
  for (const { hit } of stops) {
    const met = new Set(hit.map(({ kind, plan }) => `${kind} ${plan.form}`));
    expect(met.size).toBe(Object.keys(KINDS).length * FORMS.length);
  }
});

test('each of 200 tasks ends in one final state, which is the same from then on and on every replica', () => {
  expect(new Set(tasks.map(({ id }) => id)).size).toBe(200);
  const unsteady = tasks.filter(({ endings }) => endings.size !== 1);
  expect(unsteady.map(({ plan, endings }) => [plan.tag, ...endings])).toEqual([]);
});

test('no replica refuses to read or answer a task, and nginx fails only while one stops', () => {
  const isExcused = (error) =>
    error.status === 502 && stops.some(({ at, over }) => at <= error.at && error.at <= over);
  expect(tasks.flatMap((task) => task.errors).filter((error) => !isExcused(error))).toEqual([]);
});

test('each restartable task completes unless it was cancelled, with the values that all its runs saw', () => {
  for (const task of tasks.filter(({ plan, kind }) => plan.tool === 'durable' && kind !== 'cancelled')) {
    const { tag, steps } = task.plan;
    const { values, ...rest } = outcomes.get(task).result?.structuredContent ?? {};
    expect({ status: task.ending.status, ...rest }).toEqual({
      status: 'completed',
      tag,
      pid: of(task, 'ran').at(-1).pid,
    });
    expect(Object.keys(values)).toEqual(steps.flatMap(({ effect, ask }) => effect ?? ask ?? []));
    const others = [...of(task, 'kept'), ...of(task, 'answered')].filter(
      ({ key, value }) => values[key] !== value,
    );
    expect(others).toEqual([]);
  }
});

test('a task runs again only when its replica has stopped under it', () => {
  const stopped = stops.map(({ pid }) => pid);
  const left = tasks.flatMap((task) => of(task, 'ran').slice(0, -1));
  expect(left.filter(({ pid }) => !stopped.includes(pid))).toEqual([]);
  for (const { pid, hit } of stops) {
    const unfinished = hit.filter(({ kind }) => kind === 'racing' || kind === 'asking');
    expect(tags(unfinished.filter((task) => of(task, 'ran').at(-1).pid === pid))).toEqual([]);
  }
});

test('any other task runs once: it completes in a drain, and fails with its reason after the kill', () => {
  for (const task of tasks.filter(({ plan }) => plan.tool === 'fragile')) {
    const { tag } = task.plan;
    const killed = stops[KILL].hit.includes(task);
    expect([tag, of(task, 'ran').length]).toEqual([tag, 1]);
    if (task.kind === 'fragile-cancelled') continue;
    expect([tag, task.ending.status]).toEqual([tag, killed ? 'failed' : 'completed']);
    if (killed) expect(outcomes.get(task).error.message).toContain('The replica that ran the task stopped');
    else expect(outcomes.get(task).result.structuredContent.tag).toBe(tag);
  }
});

test('a cancelled task stays cancelled, and its method stops wherever it had got to', () => {
  const status = (some: Follower[]) => new Set(some.map(({ ending }) => ending.status));
  const waiting = tasks.filter(({ kind }) => kind === 'cancelled');
  expect(status(waiting)).toEqual(new Set(['cancelled']));
  // Only in 2025-11-25 does the acknowledgement say that the cancellation came first.
  const confirmed = tasks.filter(({ plan, cancelled }) => plan.form === 'legacy' && cancelled);
  expect(status(confirmed)).toEqual(new Set(['cancelled']));
  const alive = (task: Follower, event: Entry['event']) =>
    of(task, event).filter(({ pid }) => pid !== stops[KILL].pid).length;
  expect(tags(waiting.filter((task) => alive(task, 'ran') !== alive(task, 'left')))).toEqual([]);
});

test('no effect runs again once `ctx.once` has returned its value', () => {
  const again = effects().filter((effect) => {
    const kept = effect.findIndex(({ event }) => event === 'kept');
    return kept >= 0 && effect.findLastIndex(({ event }) => event === 'began') > kept;
  });
  expect(again).toEqual([]);
  expect(effects().filter((effect) => only(effect, 'kept').length > 1).length).toBeGreaterThan(50);
});

test('a drain cuts off no effect, and one that the kill cuts off runs once more', () => {
  const { pid, hit } = stops[KILL];
  expect(repeated().filter((entry) => entry.pid !== pid)).toEqual([]);
  const holders = hit.filter(({ kind }) => kind === 'held' || kind === 'answered');
  const cutOff = repeated().filter(({ key }) => key === `held-${KILL}`);
  expect(cutOff.map(({ tag }) => tag).sort()).toEqual(tags(holders).sort());
});

test('no question is asked again after its answer', () => {
  const asking = tasks.filter(({ plan }) => plan.answers);
  const again = asking.filter((task) => {
    const answered = Math.min(task.answeredAt, of(task, 'answered')[0]?.at ?? Infinity);
    return task.asked.some((at) => at > answered);
  });
  expect(tags(again)).toEqual([]);
  expect(asking.filter((task) => of(task, 'answered').length > 1).length).toBeGreaterThan(10);
});

test('Redis is sent arguments to restart from, and no token or cookie', () => {
  expect([...sent]).toEqual([AN_ARGUMENT]);
});

function printFigures() {
  const count = (status: string) => tasks.filter(({ ending }) => ending.status === status).length;
  const ended = new Set(only(entries, 'ended').map(({ value }) => value));
  const unstored = repeated().filter(({ value }) => ended.has(value));
  console.info(
    [
      `${count('completed')} tasks completed, ${count('failed')} failed and ${count('cancelled')} were cancelled.`,
      `The stops met ${stops.map(({ hit }) => hit.length).join(', ')} tasks; there were ${only(entries, 'ran').length} runs.`,
      `Of ${effects().length} effects, ${repeated().length} ran again; ${unstored.length} of those had ended but were not stored.`,
    ].join('\n'),
  );
}
