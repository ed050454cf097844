// The benchmark: every server in one run, taking turns. docs/performance.md describes the method.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { documentCosts } from './documents.mjs';
import { filesOfCall, sessionHeap, STDIO, timeToAnswer } from './footprint.mjs';
import { growth } from './growth.mjs';
import { CONNECTIONS, measure, openWires } from './load.mjs';
import { berth, here, PORT, scratch, startServer } from './processes.mjs';

const { values: options } = parseArgs({
  options: {
    rounds: { type: 'string', default: '15' },
    seconds: { type: 'string', default: '1' },
    // Counted in calls, so that a slow server's code gets as hot as a fast one's.
    'warm-up': { type: 'string', default: '20000' },
    // A comma-separated choice among the servers below, `heap`, `files`, `start`, `growth` and `documents`.
    only: { type: 'string' },
  },
});
const [rounds, seconds] = [Number(options.rounds), Number(options.seconds)];
const wanted = (name) => options.only?.split(',').includes(name) ?? true;
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const succeeds = (command, args, cwd) =>
  spawnSync(command, args, { cwd, stdio: ['ignore', 2, 2] }).status === 0;

const backend =
  (wanted('proxy') || wanted('berth-exposed')) &&
  (await startServer({ args: [here('servers/rest-backend.mjs')] }));
const behind = { BACKEND_PORT: backend.port, DOCUMENT: `http://127.0.0.1:${backend.port}/openapi.json` };
const CHILD = { NODE: process.execPath, CHILD: here('peers/sdk-stdio.mjs') };

const SERVERS = {
  floor: { args: [here('servers/floor.mjs')], wires: ['2026', '2025'] },
  berth: { args: berth('serve'), wires: ['2026', '2025'] },
  'berth-2000-tools': { args: berth('serve'), env: { TOOLS: 2000 }, tools: 2000, wires: ['2026'] },
  'berth-trpc': { args: berth('serve'), env: { PROTOCOL: 'trpc' }, wires: ['trpc'] },
  proxy: { args: [here('servers/proxy.mjs')], env: behind, wires: ['rest'], floor: 'proxy' },
  'berth-exposed': {
    args: berth('serve', 'exposed.yaml'),
    env: behind,
    wires: ['2026', '2025'],
    textOnly: true,
    floor: 'proxy',
  },
  'mcp-proxy': {
    args: [
      here('peers/node_modules/mcp-proxy/dist/bin/mcp-proxy.mjs'),
      '--host',
      '127.0.0.1',
      '--no-tunnel',
      '--port',
      PORT,
      '--',
      CHILD.NODE,
      CHILD.CHILD,
    ],
    wires: ['2026', '2025'],
    floor: 'mcp-proxy',
    peer: true,
  },
  'berth-gateway': {
    args: berth('serve', 'gateway.yaml'),
    env: CHILD,
    wires: ['2026', '2025'],
    floor: 'mcp-proxy',
    peer: true,
  },
  sdk: { args: [here('peers/sdk.mjs')], wires: ['2026', '2025'], peer: true },
  'mcp-lite': { args: [here('peers/mcp-lite.mjs')], wires: ['2025'], peer: true },
  fastmcp: { args: [here('peers/fastmcp.mjs')], wires: ['2025'], peer: true },
  'mcp-go': { command: join(scratch, 'mcp-go'), args: [], wires: ['2026', '2025'] },
};
let names = Object.keys(SERVERS).filter(wanted);

const needsPeers = names.some((name) => SERVERS[name].peer) || wanted('heap') || wanted('start');
if (
  needsPeers &&
  !existsSync(here('peers/node_modules/mcp-proxy')) &&
  !succeeds('npm', ['ci', '--ignore-scripts'], here('peers'))
) {
  throw new Error('The peers could not be installed. Without them: npm run bench -- --only floor,berth');
}
if (wanted('mcp-go') && !succeeds('go', ['build', '-o', SERVERS['mcp-go'].command], here('peers/mcp-go'))) {
  console.error('mcp-go is left out, since Go is missing or could not build it.');
  names = names.filter((name) => name !== 'mcp-go');
}

const cases = [];
for (const name of names) {
  for (const wire of SERVERS[name].wires) {
    const server = await startServer(SERVERS[name]);
    cases.push({
      name,
      wire,
      server,
      tools: SERVERS[name].tools ?? 20,
      wires: await openWires(wire, server.port, SERVERS[name].textOnly),
      results: [],
      sent: 0,
    });
  }
}
console.error('Warming up');
for (const found of cases) {
  while (found.sent < Number(options['warm-up'])) await turn(found, 1);
}
for (let round = 1; round <= rounds && cases.length > 0; round++) {
  console.error(`Round ${round} of ${rounds}`);
  for (const found of round % 2 ? cases : cases.toReversed()) {
    // A server that has waited for its turn has shrunk its heap and lost its place in the caches.
    await turn(found, seconds / 4);
    found.results.push(await turn(found, seconds));
  }
}
for (const found of cases.filter(({ name }) => name.startsWith('berth'))) await checkCounts(found);
for (const { server } of cases) server.child.kill('SIGKILL');

console.log(
  `Node ${process.version}, ${cpus().length} x ${cpus()[0].model}, ${CONNECTIONS} connections, medians of ${rounds} rounds\n`,
);
const figure = (found, key) => median(found.results.map((result) => result[key]));
if (cases.length > 0)
  console.log(
    '| server | wire | CPU per call (µs) | against | times that | calls a second | p99 (ms) |\n|---|---|--:|---|--:|--:|--:|',
  );
for (const found of cases) {
  const floors = cases.filter(({ name }) => name === (SERVERS[found.name].floor ?? 'floor'));
  const floor = floors.find(({ wire }) => wire === found.wire) ?? floors.at(-1);
  const ratio = floor ? (figure(found, 'cpu') / figure(floor, 'cpu')).toFixed(2) : '';
  const cells = [
    figure(found, 'cpu').toFixed(0),
    floor?.name ?? '',
    ratio,
    figure(found, 'rate').toFixed(0),
    figure(found, 'p99').toFixed(1),
  ];
  console.log(`| ${[found.name, found.wire, ...cells].join(' | ')} |`);
}

if (wanted('heap')) {
  const [ours, sdk] = [await sessionHeap(berth('serve'), 4000), await sessionHeap(SERVERS.sdk.args, 1000)];
  console.log(`\nHeap of an idle 2025 session: berth ${ours.toFixed(0)} bytes, sdk ${sdk.toFixed(0)} bytes`);
}
if (wanted('files')) {
  for (const wire of ['2026', '2025']) {
    const files = await filesOfCall(wire);
    console.log(
      `\nA ${wire} tools/call runs through ${files.length} files: ${files.join(' ').replaceAll('framework/', '')}`,
    );
  }
}
if (wanted('start')) {
  const times = { berth: [], sdk: [] };
  for (let round = 0; round <= 2 * rounds + 1; round++)
    for (const name in times) times[name].push(await timeToAnswer(STDIO[name]));
  const [ours, sdk] = [median(times.berth.slice(1)), median(times.sdk.slice(1))];
  console.log(
    `\nStart to first answer over stdio: berth ${ours.toFixed(0)} ms, sdk ${sdk.toFixed(0)} ms (${(ours / sdk).toFixed(2)} times)`,
  );
}
if (wanted('growth')) {
  console.log('\n| ten times as much | times the CPU |\n|---|--:|');
  for (const [what, ratio] of Object.entries(await growth(seconds)))
    console.log(`| ${what} | ${ratio.toFixed(1)} |`);
}
if (wanted('documents')) {
  console.log(
    '\n| document | tools | more CPU (s) | more peak memory (MB) | list (MB) |\n|---|--:|--:|--:|--:|',
  );
  for (const [name, results] of Object.entries(await documentCosts(Math.min(rounds, 5)))) {
    const millions = (key, digits) => (figure({ results }, key) / 1e6).toFixed(digits);
    const cells = [results[0].tools, millions('cpu', 2), millions('memory', 0), millions('bytes', 2)];
    console.log(`| ${[name, ...cells].join(' | ')} |`);
  }
}
process.exit();

async function turn(found, duration) {
  const result = await measure(found.server, found.wires, found.tools, duration);
  found.sent += result.calls;
  return result;
}

/** Our figure counts only if every call was measured and no log line was dropped. */
async function checkCounts({ name, server, sent }) {
  const text = await (await fetch(`http://127.0.0.1:${server.adminPort}/metrics`)).text();
  const sum = (pattern) => [...text.matchAll(pattern)].reduce((total, [, value]) => total + Number(value), 0);
  const counted = sum(/^(?:mcp_server_operation|berth_call)_duration_seconds_count\{.*add_\d.*\} (\d+)$/gm);
  const dropped = sum(/^berth_log_dropped_lines_total\{.*\} (\d+)$/gm);
  if (counted !== sent || dropped > 0)
    throw new Error(`${name} counted ${counted} of ${sent} calls and dropped ${dropped} log lines.`);
}
