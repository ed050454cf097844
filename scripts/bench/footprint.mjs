// The heap of an idle session, the files that a call runs through, and the time from start to first answer over stdio.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { measure, openWires } from './load.mjs';
import { berth, here, launch, startServer } from './processes.mjs';
import { openSession } from './wires.mjs';

/** Bytes of heap that each further idle 2025 session takes. */
export async function sessionHeap(args, sessions) {
  const { child, port } = await startServer(
    { args: ['--expose-gc', '--import', here('servers/heap-probe.mjs'), ...args] },
    true,
  );
  const heapAfter = async (count) => {
    for (let opened = 0; opened < count; opened += 20)
      await Promise.all(Array.from({ length: 20 }, () => openSession(port)));
    child.send('heap');
    return (await once(child, 'message'))[0];
  };
  // The first batch warms the code and fills the buffers that have a fixed size.
  const before = await heapAfter(sessions);
  const after = await heapAfter(sessions);
  child.kill('SIGKILL');
  return (after - before) / sessions;
}

/** The files of framework/ in which any function runs while a warm server answers `tools/call`s. */
export async function filesOfCall(wire) {
  const server = await startServer(
    { args: ['--import', here('servers/coverage-probe.mjs'), ...berth('serve')] },
    true,
  );
  const filesSinceAsked = async () => {
    await sleep(300);
    server.child.send('files');
    return (await once(server.child, 'message'))[0];
  };
  // Both readings fall within the load, so that warming up and opening connections are left out.
  const load = measure(server, await openWires(wire, server.port), 20, 2);
  await filesSinceAsked();
  const files = await filesSinceAsked();
  await load;
  server.child.kill('SIGKILL');
  return files;
}

export const STDIO = { berth: berth('stdio'), sdk: [here('peers/sdk-stdio.mjs')] };

/** Milliseconds from spawning to the answer to `initialize`. */
export async function timeToAnswer(args) {
  const started = performance.now();
  const child = launch(process.execPath, args, {}, ['pipe', 'pipe', 'inherit']);
  const params = {
    protocolVersion: '2025-11-25',
    capabilities: {},
    clientInfo: { name: 'bench', version: '0' },
  };
  child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params })}\n`);
  const [line] = await once(child.stdout, 'data');
  const elapsed = performance.now() - started;
  if (JSON.parse(line).result?.protocolVersion !== '2025-11-25') throw new Error(`A wrong answer: ${line}`);
  child.stdin.end();
  await once(child, 'exit');
  return elapsed;
}
