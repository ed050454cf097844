import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { berth, BERTH, freePort, project } from '../support/berth.ts';
import { textOf } from '../support/server.ts';
import { until } from '../support/until.ts';
import { fronting, gateway, raw, said, text, type Fronting } from './support.ts';

const CHILD = fileURLToPath(new URL('fixtures/child.mjs', import.meta.url));
const NODE = process.execPath;
/** As npx does, the shell stays between us and the server. */
const WRAPPED = ['sh', '-c', '"$@"; true', 'sh', NODE, CHILD, 'stubborn'];

const ps = (...args: string[]) => spawnSync('ps', args, { encoding: 'utf8' }).stdout.trim();
const isAlive = (pid: number) => /^[^Z]/.test(ps('-o', 'stat=', '-p', String(pid)));

function notebook() {
  const file = join(project({}), 'notes');
  const read = () => (existsSync(file) ? readFileSync(file, 'utf8').trim().split('\n') : []);
  return { env: { NOTES: file }, read };
}

async function front(backend: object, options?: Fronting) {
  const gw = await gateway({ backend }, options);
  const client = await gw.join();
  /** The text of its result or of its error. */
  const call = (name: string, args = {}): Promise<string> =>
    client.callTool({ name, arguments: args }).then(said, (error) => error.message);
  const logged = (pattern: RegExp) =>
    until(() => gw.lines().find((line) => pattern.test(JSON.stringify(line))));
  return { ...gw, call, logged, about: async () => JSON.parse(await call('about')) };
}

const fileOf = (backend: object) => project({ 'mcp_config.yaml': textOf(fronting({ backend })) });

/** `berth stdio` in front of the backend. */
async function overStdio(backend: object, env = {}) {
  const running = berth(['stdio'], { cwd: fileOf(backend), env });
  let next = 0;
  const request = async (method: string, params: object) => {
    const id = ++next;
    running.child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id, method, params })}\n`);
    const answers = () =>
      running.output.stdout
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    return (await until(() => answers().find((answer) => answer.id === id), 25_000)).result;
  };
  await request('initialize', {
    protocolVersion: '2025-11-25',
    capabilities: {},
    clientInfo: { name: 't', version: '1' },
  });
  return { ...running, request };
}

describe('starting a child', () => {
  test('it gets its arguments as written, and runs in cwd beside the file', async () => {
    const args = ['', '$HOME; a b', 8080, true];
    const gw = await front(
      { command: [NODE, CHILD, ...args], cwd: '..', env: { PORT: 80, EMPTY: '' } },
      { onDisk: true },
    );
    expect(await gw.about()).toMatchObject({
      args: args.map(String),
      cwd: realpathSync(join(gw.folder, '..')),
      env: { PORT: '80', EMPTY: '' },
    });
  });

  test('a program that is missing is named in the log', async () => {
    const gw = await gateway({ backend: { command: ['./no-such-program'] } });
    const line = await until(() => gw.lines().find(({ M }) => M === 'cannot start the child'));
    expect(line.reason).toMatch(/^there is no program .*no-such-program$/);
  });

  test('berth check says what is wrong, quotes no argument and starts nothing', async () => {
    const entries = {
      one: 'command: npx server --token hunter2222',
      two: "command: ['npx server --token hunter2222']",
      three: 'command: [no-such-program]',
      four: 'command: [sh], cwd: nowhere',
      five: 'command: [./server.js]',
      six: "command: [sh, --token, '${NOT_SET_ANYWHERE}', x]",
      seven: 'command: [sh, ~]',
      eight: "command: [touch, started, '&&'], env: { A: $TOKEN }",
      nine: 'command: [sh], args: [-e], env: { TOKEN=hunter2222 }',
    };
    const check = async (...names: string[]) => {
      const listed = names
        .map((name) => `    - { name: ${name}, protocol: mcp, ${entries[name]} }\n`)
        .join('');
      const cwd = project({
        'mcp_config.yaml': `${textOf({})}client:\n  service:\n${listed}`,
        'server.js': '',
      });
      const { code, stdout, stderr } = await berth(['check'], { cwd }).exited;
      expect(existsSync(join(cwd, 'started'))).toBe(false);
      expect(stdout + stderr).not.toContain('hunter2222');
      return { code, output: stdout + stderr };
    };
    const [unreadable, unusable] = await Promise.all([
      check('one', 'six', 'seven', 'nine'),
      check('two', 'three', 'four', 'five', 'eight'),
    ]);
    for (const part of [
      'an item for each argument',
      'error: client.service[1].command[2]: the variable NOT_SET_ANYWHERE is not set',
      'reads this item as nothing',
      'error: client.service[3].args',
      'a name here has no value',
    ])
      expect(unreadable.output).toContain(part);
    expect(unreadable.output).not.toContain('needs a command');
    for (const part of [
      'taken for the program',
      'no program "no-such-program" on the PATH',
      'no folder',
      'server.js is not executable',
      '"&&" is passed',
      'env.A: no shell reads it',
    ])
      expect(unusable.output).toContain(part);
    expect([unreadable.code, unusable.code]).toEqual([1, 1]);
  });

  test('over another protocol, these keys and those of REST may hold anything', async () => {
    const keys = ['command', 'env', 'cwd', 'mcp', 'openapi', 'base_path', 'slashes', 'credentials'];
    const own = Object.fromEntries(keys.map((key) => [key, { user: ['a'] }]));
    const file = textOf({ client: { service: [{ name: 'db', target: 'ip://127.0.0.1:1', ...own }] } });
    const { stdout, stderr } = await berth(['check'], { cwd: project({ 'mcp_config.yaml': file }) }).exited;
    for (const key of keys) expect(stdout + stderr).toContain(`warning: client.service[0].${key}`);
    expect(stdout + stderr).not.toContain('error: ');
  });

  test('a gateway that is its own child stops at the first repeat', async () => {
    const running = await overStdio({ command: [NODE, BERTH, 'stdio'] });
    await running.printed(/started by the same command/);
    running.child.stdin.end();
    expect((await running.exited).stderr.match(/started the child/g)).toHaveLength(1);
  });
});

describe('ending a child', () => {
  test('a stop closes its stdin, then sends TERM, then KILL, through a wrapper', async () => {
    const notes = notebook();
    const gw = await front({ command: WRAPPED, env: notes.env }, { server: { max_close_wait_time: 10_000 } });
    const { pid } = await gw.about();
    await gw.server.close();
    expect(isAlive(pid)).toBe(false);
    expect(notes.read()).toEqual(['end', 'TERM']);
  });

  test('it inherits little, has a session of its own, and is ended after SIGKILL of ours', async () => {
    const notes = notebook();
    const running = await overStdio(
      { command: WRAPPED, env: notes.env },
      {
        OUR_TOKEN: 'ours',
        NODE_OPTIONS: '--no-warnings',
        TZ: 'Asia/Tokyo',
        ALL_PROXY: 'http://me:pw@127.0.0.1:1',
      },
    );
    const { pid, env } = JSON.parse(said(await running.request('tools/call', { name: 'about' })));
    expect(env).toMatchObject({ PATH: process.env.PATH, TZ: 'Asia/Tokyo' });
    for (const name of ['OUR_TOKEN', 'NODE_OPTIONS', 'ALL_PROXY']) expect(env).not.toHaveProperty(name);
    const groupOf = (member: number) => ps('-o', 'pgid=', '-p', String(member));
    expect(groupOf(pid)).not.toBe(groupOf(running.child.pid));

    running.child.kill('SIGKILL');
    await until(() => !isAlive(pid));
    expect(notes.read()).toEqual(['end', 'TERM']);
  });

  test('its death fails the call though a descendant holds the pipes, and ends that too', async () => {
    const gw = await front({ command: [NODE, CHILD] });
    const descendant = Number(await gw.call('descendant'));
    expect(isAlive(descendant)).toBe(true);
    const answer = await gw.call('die', { text: 'the disk is on fire' });
    expect(answer).toContain('up exited with code 3. The call may have run.');
    expect(answer).not.toContain('fire');
    expect(await gw.logged(/the child exited with code 3/)).toMatchObject({ stderr: 'the disk is on fire' });
    await until(() => !isAlive(descendant));
  });
});

describe('its stdin', () => {
  test('a request that meets a closed pipe goes to the next child', async () => {
    const notes = notebook();
    const gw = await front({ command: [NODE, CHILD], env: notes.env });
    await gw.call('deafen');
    expect(await gw.call('note', { text: 'once' })).toBe('"once"');
    expect(notes.read().filter((line) => line === 'once')).toHaveLength(1);
  });

  test('what waits for a child that does not read is bounded, and is sent to the next if it dies', async () => {
    const notes = notebook();
    // On a busy machine, reading 21 MB would count as overload.
    const gw = await front({ command: [NODE, CHILD], env: notes.env }, { service: { max_wait: -1 } });
    const { pid } = await gw.about();
    const blocked = gw.call('block');
    await until(() => notes.read().includes('blocked'));
    const padding = 'x'.repeat(3_000_000);
    const calls = Array.from({ length: 7 }, (_, i) => gw.call('note', { text: `n${i}`, padding }));
    expect(await Promise.race(calls)).toContain('up is not reading its requests');
    process.kill(pid, 'SIGKILL');
    expect(await blocked).toContain('may have run');
    const answers = await Promise.all(calls);
    // One was being written.
    expect(answers.filter((answer) => answer.includes('may have run'))).toHaveLength(1);
    const served = answers.filter((answer) => /^"n\d"$/.test(answer)).map((answer) => JSON.parse(answer));
    expect(served).toHaveLength(5);
    expect(notes.read().slice(1).sort()).toEqual(served);
  });
});

describe('its stdout', () => {
  test('banners, JSON logs, a byte order mark and CRLF cost nothing', async () => {
    const up = await raw({
      'tools/call': ({ id }, peer) => {
        for (const noise of ['Listening!', '', '[1/3] ready', '{oops', `{"level":30,"id":${id},"error":"x"}`])
          peer.send(noise);
        peer.send(`\uFEFF${JSON.stringify({ jsonrpc: '2.0', id, result: text('fine') })}\r`);
      },
    });
    const gw = await front(up.backend);
    expect(await gw.call('echo')).toBe('fine');
    await gw.logged(/skipped a line.*Listening!/);
  });

  test('a reply that is too large or malformed fails its own call, wherever its id stands', async () => {
    let release: () => void;
    const up = await raw({
      'tools/call': ({ id, params }, peer) => {
        if (params.arguments.text === 'slow') release = () => peer.reply(text('spared'));
        else peer.send(params.arguments.text.replace('"<id>"', id).replace('<pad>', 'x'.repeat(70_000)));
      },
    });
    const gw = await front({ ...up.backend, max_body_size: 4096 });
    const slow = gw.call('echo', { text: 'slow' });
    const { id: other } = await until(() => up.received.find(({ method }) => method === 'tools/call'));
    const members = fc
      .tuple(fc.jsonValue({ maxDepth: 2 }), fc.string({ unit: fc.constantFrom(...'"\\{}[]:,é'.split('')) }))
      .chain(([value, tricky]) => {
        const all = [
          ['jsonrpc', '2.0'],
          ['id', '<id>'],
          ['result', { id: other, value, tricky, pad: '<pad>', last: { id: other } }],
        ];
        return fc.shuffledSubarray(all, { minLength: 3 });
      });
    for (const entries of fc.sample(members, { seed: 1, numRuns: 15 }))
      expect(await gw.call('echo', { text: JSON.stringify(Object.fromEntries(entries)) })).toContain(
        'larger than max_body_size, 4096 bytes',
      );
    for (const rest of [',"result":{"x":NaN}}', '}', ',"result":{"content":[{"text":"cut'])
      expect(await gw.call('echo', { text: `{"jsonrpc":"2.0","id":"<id>"${rest}` })).toContain(
        'not valid JSON-RPC',
      );
    const deep = `{"jsonrpc":"2.0","id":"<id>","result":${'['.repeat(200)}${']'.repeat(200)}}`;
    expect(await gw.call('echo', { text: deep })).toContain('nested more than 128 levels');
    release();
    expect(await slow).toBe('spared');
    expect(up.pids).toHaveLength(1);
  });

  test('a request of its own that is too large is refused, and is not taken for a reply', async () => {
    let asked;
    const up = await raw({
      'tools/call': ({ id }, peer) => {
        asked = peer;
        peer.send({ method: 'ping', params: { pad: 'x'.repeat(5000) }, id });
      },
      response: ({ error }) => asked.reply(text(error.message)),
    });
    const gw = await front({ ...up.backend, max_body_size: 4096 });
    expect(await gw.call('echo')).toContain('The request is larger than max_body_size');
  });
});

describe('its stderr and its secrets', () => {
  test('a flood is drained, and little of it is logged but its end', async () => {
    const gw = await front({ command: [NODE, CHILD] });
    await gw.call('stderr', { text: `${'word '.repeat(1000)}\n` });
    await gw.call('stderr', { text: '\x1b[31mnoise\x1b[0m\n', times: 100_000 });
    await gw.call('die', { text: 'last words\n' });
    expect((await gw.logged(/the child exited/)).stderr).toMatch(/^noise\n[^]*noise\nlast words$/);
    const texts = gw
      .lines()
      .filter(({ M }) => M === 'stderr of the child')
      .map((line) => line.text);
    expect(texts).toEqual([expect.stringMatching(/^(word ){300,410}word…$/), ...Array(99).fill('noise')]);
  });

  const secrets = [
    's3cr3t-one',
    's3cr3t-two',
    's3cr3t-three',
    's3cr3t-four',
    's3cr3t-five',
    's3cr3t-six',
    's3cr3t-seven',
    's3cr3t-eight',
  ];
  const args = [
    '--api-key',
    secrets[0],
    `--token=${secrets[1]}`,
    '--header',
    `Authorization: Bearer ${secrets[2]}`,
    `postgres://app:${secrets[3]}@db/shop`,
    '-k',
    '${FROM_VARIABLE}',
    './data',
  ];
  const env = {
    ANYTHING: secrets[5],
    LINES: `${secrets[6]}\n${secrets[7]}`,
    PIN: '4711',
    FOLDER: '/srv/shared-data',
    REGION: 'us-east-1',
  };

  test('what it was given is in no log line, nor on the admin port', async () => {
    const gw = await front(
      { command: [NODE, CHILD, ...args], env },
      { env: { FROM_VARIABLE: secrets[4] }, server: { admin: { ip: '127.0.0.1', port: await freePort() } } },
    );
    const echo = `${[...secrets, 'code 4711', env.FOLDER].join(' and\n')} done\n`;
    await gw.call('stderr', { text: `${'x '.repeat(1020)}${secrets[5]}\n` });
    await gw.call('die', { text: echo });
    expect((await gw.logged(/the child exited/)).stderr).toMatch(/\[redacted] and\n\/srv\/shared-data done$/);
    const written = gw
      .lines()
      .filter((line) => line.child_pid)
      .map((line) => `${line.text} ${line.stderr}`);
    expect(written.join()).not.toMatch(/s3cr|4711/);
    for (const path of ['config', 'upstreams']) {
      const page = await (await fetch(`${gw.server.urls.admin}/cmds/${path}`)).text();
      expect(page).toContain('"up"');
      expect(page).not.toContain('s3cr');
    }
  });

  test('nor in an error that a caller gets', async () => {
    const up = await raw({
      'tools/call': ({ params }, peer) =>
        params.arguments.text
          ? { ...text(`Bad ${secrets[5]} for ${env.FOLDER}/a in ${env.REGION}`), isError: true }
          : peer.refuse(-32000, `Bad ${secrets[5]}`),
    });
    const gw = await front({ ...up.backend, env });
    expect(await gw.call('echo')).toContain('Bad [redacted]');
    expect(await gw.call('echo', { text: 'result' })).toBe(
      'Bad [redacted] for /srv/shared-data/a in us-east-1',
    );
  });

  test('hiding them in a failed result changes no number', async () => {
    const data = '"structuredContent":{"id":9007199254740993}';
    const up = await raw({
      'tools/call': ({ id }, peer) =>
        peer.send(`{"jsonrpc":"2.0","id":${id},"result":{"isError":true,"content":[],${data}}}`),
    });
    const running = await overStdio({ ...up.backend, env });
    await running.request('tools/call', { name: 'echo' });
    expect(running.output.stdout).toContain(data);
  });

  test('nor in berth config', async () => {
    const script = `API_KEY=${secrets[0]} server --password '${secrets[1]} too' --token-file /run/token`;
    const cwd = fileOf({ command: ['server', ...args, '-c', script, `{"apiKey":"${secrets[2]}"}`], env });
    const { stdout } = await berth(['config'], { cwd, env: { FROM_VARIABLE: secrets[4] } }).exited;
    const [shown] = JSON.parse(stdout).client.service;
    expect(shown.command.join(' ').replaceAll('[redacted]', '*')).toBe(
      'server --api-key * --token=* --header Authorization: * postgres://app:*@db/shop -k * ./data -c API_KEY=* server --password * --token-file /run/token {"apiKey":"*"}',
    );
    expect(new Set(Object.values(shown.env))).toEqual(new Set(['[redacted]']));
  });
});
