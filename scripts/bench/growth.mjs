// What ten times the payload, the tools or the sessions costs, as a multiple of the server's CPU.
import { measure, openWires } from './load.mjs';
import { berth, cpuOf, startServer } from './processes.mjs';
import { openSession } from './wires.mjs';

async function withServer(env, use) {
  const server = await startServer({ args: berth('serve'), env });
  const result = await use(server);
  server.child.kill('SIGKILL');
  return result;
}

/** CPU for `count` runs of `work`, 20 at a time. */
async function costOf({ child }, count, work) {
  const before = cpuOf(child.pid);
  for (let done = 0; done < count; done += 20) await Promise.all(Array.from({ length: 20 }, work));
  return cpuOf(child.pid) - before;
}

/** A string full of JSON with secrets, echoed, and logged uncut so that all of it is redacted. */
function payload(kilobytes, seconds) {
  const record = { user: 'someone', password: 'not for the log', city: 'Hangzhou' };
  const note = JSON.stringify(
    Array(Math.round((kilobytes * 1024) / JSON.stringify(record).length)).fill(record),
  );
  return withServer({ MAX_BODY: '1MiB' }, async (server) => {
    const wires = await openWires('2026', server.port);
    await measure(server, wires, 20, seconds, note);
    return (await measure(server, wires, 20, seconds, note)).cpu;
  });
}

function listing(tools) {
  return withServer({ TOOLS: tools }, async (server) => {
    const headers = { 'content-type': 'application/json', 'mcp-session-id': await openSession(server.port) };
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/list' });
    const list = async () => {
      const { result } = await (
        await fetch(`http://127.0.0.1:${server.port}/mcp`, { method: 'POST', headers, body })
      ).json();
      if (result.tools.length !== tools)
        throw new Error(`${result.tools.length} of ${tools} tools were listed.`);
    };
    await costOf(server, 200, list);
    return costOf(server, 600, list);
  });
}

const starting = (tools) => withServer({ TOOLS: tools }, ({ child }) => cpuOf(child.pid));

function opening(sessions) {
  return withServer({}, async (server) => {
    await costOf(server, 3000, () => openSession(server.port));
    return costOf(server, sessions, () => openSession(server.port));
  });
}

export async function growth(seconds) {
  const ratio = async (cost, size) => (await cost(10 * size, seconds)) / (await cost(size, seconds));
  return {
    'a call of 100 KB against 10 KB, all of it redacted': await ratio(payload, 10),
    'listing 2,000 tools against 200': await ratio(listing, 200),
    'starting with 2,000 tools against 200': await ratio(starting, 200),
    'opening 20,000 sessions against 2,000': await ratio(opening, 2000),
  };
}
