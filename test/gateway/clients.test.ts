// Other people's servers behind two replicas that share Redis, called by each official client.
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import {
  program,
  PYTHON_CLIENT,
  pythonWith,
  type Driver,
  type Outcome,
  type Target,
} from '../interop/mcp-clients/drivers.ts';
import { node, project } from '../support/berth.ts';
import { connect, WAYS } from '../support/clients.ts';
import { INSTALL_TIMEOUT, npmPackage, outputOf } from '../support/programs.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';
import { everything, filesystem, kitchen, time, type Behaviour } from './behaviours.ts';
import { typescript } from './clients/typescript.ts';
import { ADDRESS, alternate, descendantsOf, HERE, isAlive, startReplica } from './fleet.ts';

const RUN_TIMEOUT = 600_000;
const PYTHON = join(HERE, '.cache/python/bin/python');
const GO_CLIENT = join(HERE, '.cache/go-client');
const KITCHEN = join(HERE, 'upstreams/kitchen.py');
const packaged = (name: string) =>
  join(HERE, 'packages/node_modules/@modelcontextprotocol', name, 'dist/index.js');

const pots = project({});
const disk = realpathSync(
  project({
    'shared/notes/菜单.txt': 'Tea\r\n绿茶\n',
    'shared/notes/dot.png': Buffer.from('AAH+/w==', 'base64'),
    'shared/large.txt': '0123456789'.repeat(200_000),
    'outside.txt': 'Not for callers',
  }),
);

const SERVERS = {
  everything: [process.execPath, packaged('server-everything'), 'stdio'],
  filesystem: [process.execPath, packaged('server-filesystem'), join(disk, 'shared')],
  kitchen: [PYTHON, KITCHEN, 'stdio', pots],
  time: [PYTHON, '-m', 'mcp_server_time', '--local-timezone', 'UTC'],
};
/** One reads the environment, and one fetches any URL. */
const UNSELECTED = ['get-env', 'gzip-file-as-resource'];

interface Upstream {
  name: string;
  server: keyof typeof SERVERS;
  overHttp?: boolean;
  mcp?: object;
  /** To save time, only the TypeScript clients call it. */
  isExtra?: boolean;
  behaviours: (client: string) => Behaviour[];
}

const UPSTREAMS: Upstream[] = [
  { name: 'everything_stdio', server: 'everything', behaviours: everything },
  { name: 'everything_http', server: 'everything', overHttp: true, behaviours: everything },
  {
    name: 'filesystem_stdio',
    server: 'filesystem',
    behaviours: (client) => filesystem(client, join(disk, 'shared')),
  },
  { name: 'time_stdio', server: 'time', isExtra: true, behaviours: time },
  ...([2025, 2026] as const).flatMap((year) =>
    ['stdio', 'http'].map((over) => ({
      name: `python_${year}_${over}`,
      server: 'kitchen' as const,
      overHttp: over === 'http',
      isExtra: year === 2025,
      mcp: year === 2025 ? { revision: '2025-11-25' } : {},
      behaviours: (client: string) => kitchen(client, year),
    })),
  ),
];

const DRIVERS: Record<string, Driver> = {
  typescript,
  python: program(PYTHON, PYTHON_CLIENT),
  go: program(GO_CLIENT),
};
const CLIENTS: (Omit<Target, 'url'> & { name: string; language: string })[] = [
  { name: 'typescript_sse', language: 'typescript', transport: 'sse', era: 'legacy' },
  ...Object.keys(DRIVERS).flatMap((language) => [
    { name: `${language}_2025`, language, transport: 'http' as const, era: 'legacy' as const },
    { name: `${language}_2026`, language, transport: 'http' as const, era: 'auto' as const },
  ]),
];

const clientsOf = ({ isExtra }: Upstream) =>
  CLIENTS.filter(({ language }) => !isExtra || language === 'typescript');

interface Report {
  /** By the behaviour's name. `failures` are those of the steps around it. */
  seen: Map<string, { outcome: Outcome; failures: Outcome[] }>;
  complaints: string;
}

/** By upstream and client, and for direct runs by server and language. */
const reports = new Map<string, Report>();
const reportOf = (...key: string[]): Report => reports.get(key.join());

async function perform(key: string[], language: string, target: Target, behaviours: Behaviour[]) {
  if (behaviours.length === 0) return;
  const report = reportOf(...key) ?? { seen: new Map(), complaints: '' };
  reports.set(key.join(), report);
  const steps = behaviours.flatMap(({ before = [], step, after = [] }) => [...before, step, ...after]);
  const { outcomes, complaints } = await DRIVERS[language](target, steps).catch((error) => ({
    outcomes: steps.map((): Outcome => ({ error: 'The client broke.' })),
    complaints: String(error),
  }));
  report.complaints += complaints;
  for (const { name, before = [], after = [] } of behaviours) {
    const around = outcomes.splice(0, before.length + 1 + after.length);
    const [outcome] = around.splice(before.length, 1);
    report.seen.set(name, {
      outcome,
      failures: around.filter(({ error, result }) => error ?? result.isError),
    });
  }
}

/**
 * A result without what tells one revision from another, and without our code for a failure. Also left out are the
 * tools that clients add, and one that is listed only to a client that takes URL elicitation, as the gateway does.
 */
function comparable({ result }: Outcome): object {
  const { resultType: _type, ttlMs: _ttl, cacheScope: _scope, _meta, isError = false, ...rest } = result;
  const { 'io.modelcontextprotocol/serverInfo': _server, 'mcp-berth/error': _code, ...meta } = _meta ?? {};
  const tools = rest.tools
    ?.filter(({ name }) => !UNSELECTED.includes(name) && !/^cook_|^trigger-url-elicitation$/.test(name))
    .map(({ execution: _execution, ...tool }) => tool);
  return { ...rest, tools, meta, isError };
}

let redis: RedisServer;
let replicas: Awaited<ReturnType<typeof startReplica>>[];

beforeAll(async () => {
  await Promise.all([
    npmPackage(join(HERE, 'packages'), '@modelcontextprotocol/server-everything'),
    installPython(),
    outputOf('go', ['build', '-buildvcs=false', '-o', GO_CLIENT, '.'], {
      cwd: join(HERE, 'clients/go'),
      timeout: INSTALL_TIMEOUT,
    }),
  ]);
}, INSTALL_TIMEOUT);

beforeAll(async () => {
  redis = await startRedis();
  const [services, backends] = [{}, {}];
  for (const { name, server, overHttp, mcp } of UPSTREAMS) {
    services[name] = [
      { backend: name, include: ['*'], ...(server === 'everything' && { exclude: UNSELECTED }) },
    ];
    backends[name] = { mcp, ...(overHttp ? { target: await listen(server) } : { command: SERVERS[server] }) };
  }
  replicas = await Promise.all([1, 2].map(() => startReplica({ services, backends, redis: redis.url })));

  // The clients of one upstream take turns, since they change its state and a child cannot say whom it asks.
  const throughUs = UPSTREAMS.map(async (upstream) => {
    const { name, behaviours } = upstream;
    const url = await alternate(replicas.map(({ urls }) => urls[name]));
    const turn = ({ name: client, language, transport, era }: (typeof CLIENTS)[number], cancels: boolean) => {
      const chosen = behaviours(`${client}_${name}`).filter(({ step }) => !!step.cancel === cancels);
      const target = { transport, era, url: transport === 'sse' ? `${url}/sse` : url };
      return perform([name, client], language, target, chosen);
    };
    for (const client of clientsOf(upstream)) await turn(client, false);
    // These come last: a child's questions and logs are nobody's while a cancelled call may be running in it.
    for (const client of clientsOf(upstream)) await turn(client, true);
  });
  const directly = Object.entries(SERVERS).map(async ([server, command]) => {
    const upstream = UPSTREAMS.findLast((each) => each.server === server);
    const behaviours = upstream.behaviours('direct');
    const target = { transport: 'stdio', era: 'legacy', url: JSON.stringify(command) } as const;
    for (const language of new Set(clientsOf(upstream).map((client) => client.language)))
      await perform(
        [server, language],
        language,
        target,
        behaviours.filter(({ asDirect }) => asDirect),
      );
  });
  await Promise.all([...throughUs, ...directly]);
}, RUN_TIMEOUT);

afterAll(() => redis?.close());

async function installPython() {
  await pythonWith(join(HERE, 'packages/requirements.txt'), join(HERE, '.cache/python'));
  // Compiles them once, for the many processes that follow.
  const env = { PYTHONDONTWRITEBYTECODE: '' };
  await outputOf(PYTHON, ['-c', 'import mcp.server.mcpserver, mcp_server_time, uvicorn'], {
    env,
    timeout: INSTALL_TIMEOUT,
  });
}

async function listen(server: string): Promise<string> {
  const running =
    server === 'kitchen'
      ? node([KITCHEN, 'http', pots], { execPath: PYTHON })
      : node([join(HERE, 'upstreams/everything.mjs')]);
  return (await running.printed(ADDRESS))[0];
}

describe.each(UPSTREAMS)('$name', (row) => {
  const { name: upstream, server, behaviours } = row;
  describe.each(clientsOf(row))('$name', ({ name: client, language }) => {
    test.each(behaviours(`${client}_${upstream}`))('$name', ({ name, outcome: expected, asDirect }) => {
      const { outcome, failures } = reportOf(upstream, client).seen.get(name);
      expect(failures).toEqual([]);
      expect(outcome).toMatchObject({ ...expected });
      if (asDirect)
        expect(comparable(outcome)).toEqual(comparable(reportOf(server, language).seen.get(name).outcome));
    });

    test('logs no warning or error', () => {
      expect(reportOf(upstream, client).complaints).toBe('');
    });
  });
});

describe.each(UPSTREAMS.filter(({ server }) => server === 'kitchen'))('$name', (row) => {
  const upstream = row.name;
  const clients = clientsOf(row).map(({ name }) => `${name}_${upstream}`);

  test("saw each client's cancellation", () => {
    expect(clients.filter((pot) => !existsSync(join(pots, pot)))).toEqual([]);
  });

  test('has its newest tool served by both replicas', async () => {
    const dish = clients.at(-1);
    for (const { urls } of replicas) {
      const client = await connect('2026', urls[upstream]);
      const result = await until(() => client.callTool({ name: `cook_${dish}` }).catch(() => undefined));
      expect(result.content[0].text).toBe(dish);
    }
  });
});

test.each([
  ['everything_http', 'trigger-elicitation-request'],
  ['python_2025_http', 'order'],
  ['python_2026_http', 'order'],
  ['python_2026_stdio', 'order'],
])('clients that %s asks at once each get the result of their own answers', async (upstream, name) => {
  const url = await alternate(replicas.map(({ urls }) => urls[upstream]));
  const callers = [...WAYS, ...WAYS, ...WAYS].map(async (way, index) => {
    const me = `caller ${index}`;
    const answers = {
      'Please provide inputs for the following fields:': { name: me },
      'Which size?': { size: me },
      [`How many of ${me}?`]: { count: index },
    };
    const target = {
      transport: way === 'sse' ? 'sse' : 'http',
      era: way === '2026' ? 'auto' : 'legacy',
      url: way === 'sse' ? `${url}/sse` : url,
    } as const;
    const { outcomes } = await typescript(target, [
      { method: 'tools/call', params: { name, arguments: {} }, answers },
    ]);
    expect(JSON.stringify(outcomes)).toContain(name === 'order' ? `${index} of ${me}` : `Name: ${me}`);
  });
  await Promise.all(callers);
});

test.each(['shared', 'session'])(
  "a caller's roots do not widen the folder of a %s server-filesystem that starts for its call",
  async (isolation) => {
    const gateway = await startReplica({
      services: { Main: [{ backend: 'files', include: ['*'] }] },
      backends: { files: { command: SERVERS.filesystem, mcp: { isolation } } },
    });
    const client = await connect('2025', gateway.urls.Main, {
      capabilities: { roots: {} },
      prepare: (made) =>
        made.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: `file://${disk}` }] })),
    });
    await until(async () => (await client.listTools()).tools.length > 0);
    const child = descendantsOf(gateway.child.pid).find((pid) =>
      readFileSync(`/proc/${pid}/cmdline`, 'utf8').startsWith(SERVERS.filesystem.join('\0')),
    );
    process.kill(child, 'SIGKILL');
    await until(() => !existsSync(`/proc/${child}`));
    for (let attempt = 0; attempt < 5; attempt++) {
      const { content } = await client.callTool({
        name: 'read_text_file',
        arguments: { path: join(disk, 'outside.txt') },
      });
      expect(content[0].text).toContain('Access denied');
    }
  },
);

test('the replicas log no error, stop cleanly, and leave no process', async () => {
  const children = replicas.flatMap(({ child }) => descendantsOf(child.pid));
  expect(children.length).toBeGreaterThanOrEqual(2 * UPSTREAMS.filter(({ overHttp }) => !overHttp).length);
  for (const { child } of replicas) child.kill('SIGTERM');
  for (const { exited } of replicas) {
    const { code, stdout, stderr } = await exited;
    expect({ code, stderr, errors: stdout.match(/^.*\tERROR\t.*$/gm) }).toEqual({
      code: 0,
      stderr: '',
      errors: null,
    });
  }
  await until(() => !children.some(isAlive));
});
