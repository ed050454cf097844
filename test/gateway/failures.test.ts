// Upstreams that die under load, and a gateway that dies over its children.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { node, project } from '../support/berth.ts';
import { connect } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { ADDRESS, descendantsOf, HERE, isAlive, startReplica } from './fleet.ts';

const RECORDER = join(HERE, 'upstreams/recorder.mjs');
const TIMEOUT = 120_000;
const CALLERS = 8;
const FOREVER = 3_600_000;

async function startRecorder(kind: string) {
  const journal = join(project({ journal: '' }), 'journal');
  const args = [RECORDER, kind, journal];
  /** Each call that it began, with the process that did. */
  const ran = () =>
    [...readFileSync(journal, 'utf8').matchAll(/^(\S+) (\d+)\n/gm)].map(([, id, pid]) => ({
      id,
      pid: Number(pid),
    }));
  if (kind.endsWith('stdio')) return { ran, backend: { command: [process.execPath, ...args] }, restart() {} };
  const [target] = await node(args).printed(ADDRESS);
  return { ran, backend: { target }, restart: () => void node([...args, new URL(target).port]) };
}

const serve = (backends: Record<string, object>) =>
  startReplica({
    backends,
    services: {
      Main: Object.keys(backends).map((backend) => ({ backend, include: ['*'], prefix: `${backend}_` })),
    },
  });

interface Call {
  id: string;
  /** The text of its result, or of its failure. */
  answer?: string;
}

function begin(client: any, backend: string, id: string, ms: number): Call & { ended: Promise<unknown> } {
  const ended = client.callTool({ name: `${backend}_work`, arguments: { id, ms } }).then(
    (result) => (call.answer = result.content[0].text),
    (error) => (call.answer = error.message),
  );
  const call: Call & { ended: Promise<unknown> } = { id, ended };
  return call;
}

/** Callers that each make one call after another, until `stop`. */
function load(clients: any[], backend: string) {
  const calls: Call[] = [];
  let stopped = false;
  const callers = Array.from({ length: CALLERS }, async (_, caller) => {
    while (!stopped) {
      const call = begin(
        clients[caller % clients.length],
        backend,
        `call${calls.length}`,
        5 + (calls.length % 20),
      );
      calls.push(call);
      await call.ended;
    }
  });
  return { calls, stop: () => ((stopped = true), Promise.all(callers)) };
}

const failed = (calls: Call[]) =>
  calls.filter(({ id, answer }) => answer !== id).map(({ id, answer }) => ({ id, answer }));

test.each(['2025-stdio', '2026-stdio', '2025-http', '2026-http', '2025-sse'])(
  'killing a %s upstream under load fails only the calls that it had, and runs none twice',
  async (kind) => {
    const [victim, bystander] = [await startRecorder(kind), await startRecorder('2025-stdio')];
    const gateway = await serve({ victim: victim.backend, bystander: bystander.backend });
    const clients = [await connect('2025', gateway.urls.Main), await connect('2026', gateway.urls.Main)];
    await until(async () => (await clients[1].listTools()).tools.length === 2);
    const [hit, spared] = [load(clients, 'victim'), load(clients, 'bystander')];
    const mayFail = new Set<string>();

    try {
      for (const round of [1, 2]) {
        const before = victim.ran().length;
        await until(() => victim.ran().length > before + 5 * CALLERS);
        const held = clients.map((client, index) =>
          begin(client, 'victim', `held${round}.${index}`, FOREVER),
        );
        const runs = () => victim.ran().filter((run) => held.some(({ id }) => id === run.id));
        await until(() => runs().length === held.length);

        const [{ pid }] = runs();
        const running = hit.calls.filter(({ answer }) => answer === undefined);
        const atKill = hit.calls.length;
        process.kill(pid, 'SIGKILL');
        await until(() => !existsSync(`/proc/${pid}`));
        // Until the gateway has seen the end, it cannot know that what it sends is not run.
        for (const { id } of [...running, ...hit.calls.slice(atKill)]) mayFail.add(id);
        victim.restart();

        await Promise.all(held.map(({ ended }) => ended));
        expect(failed(held)).toEqual(
          held.map(({ id }) => ({ id, answer: expect.stringContaining('victim') })),
        );
        await until(() => victim.ran().at(-1).pid !== pid);
      }
      const before = victim.ran().length;
      await until(() => victim.ran().length > before + 5 * CALLERS);
    } finally {
      await Promise.all([hit.stop(), spared.stop()]);
    }

    expect(failed(hit.calls).filter(({ id }) => !mayFail.has(id))).toEqual([]);
    expect(failed(hit.calls).length).toBeLessThanOrEqual(2 * CALLERS);
    const ids = victim.ran().map(({ id }) => id);
    expect(ids.filter((id, index) => ids.indexOf(id) !== index)).toEqual([]);
    expect(new Set(victim.ran().map(({ pid }) => pid)).size).toBe(3);

    expect(failed(spared.calls)).toEqual([]);
    expect(bystander.ran()).toHaveLength(spared.calls.length);
    expect(new Set(bystander.ran().map(({ pid }) => pid)).size).toBe(1);

    const children = descendantsOf(gateway.child.pid);
    await Promise.all(clients.map((client) => client.close()));
    gateway.child.kill('SIGTERM');
    expect(await gateway.exited).toMatchObject({ code: 0, stderr: '' });
    await until(() => !children.some(isAlive));
  },
  TIMEOUT,
);

describe('a busy child behind a launcher, both deaf to SIGTERM and to the end of their input,', () => {
  async function startStubborn() {
    const recorder = await startRecorder('2025-stdio');
    const [program, ...args] = recorder.backend.command;
    const deaf = 'data:text/javascript,process.on("SIGTERM",()=>{});setInterval(()=>{},1000)';
    const command = [
      'sh',
      '-c',
      'trap "" TERM; "$@"; sleep 60',
      'launcher',
      program,
      '--import',
      deaf,
      ...args,
    ];
    const gateway = await serve({ stubborn: { command, timeout: 2000 } });
    const client = await connect('2026', gateway.urls.Main);
    await until(async () => (await client.listTools()).tools.length === 1);
    begin(client, 'stubborn', 'held', FOREVER);
    const { pid } = await until(() => recorder.ran()[0]);
    const family = descendantsOf(gateway.child.pid);
    expect(family).toContain(pid);
    return { gateway, family };
  }

  test.each(['SIGTERM', 'SIGKILL'] as const)(
    'does not outlive a gateway that gets %s',
    async (signal) => {
      const { gateway, family } = await startStubborn();
      gateway.child.kill(signal);
      await until(() => !family.some(isAlive)).catch(() => {});
      const left = family.filter(isAlive);
      for (const pid of left) process.kill(pid, 'SIGKILL');
      expect(left).toEqual([]);
    },
    TIMEOUT,
  );
});
