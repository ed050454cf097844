// docs/examples/extensions.ts
import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { defineFilter, definePlugin, defineProtocol, type RpcError } from 'mcp-berth';

// filter: [slowlog]
export const slowLog = defineFilter('slowlog', async (ctx, _request, next) => {
  const started = Date.now();
  try {
    return await next();
  } finally {
    if (Date.now() - started > 1000) ctx.logger.warn('slow call', { name: ctx.name });
  }
});

// plugins: { status: { heartbeat: { every: 60000 } } }
export const heartbeat = definePlugin<{ every?: number }>({
  type: 'status',
  name: 'heartbeat',
  setup({ every = 60_000 }, host) {
    let timer: NodeJS.Timeout | undefined;
    return {
      start: () => void (timer = setInterval(() => host.logger.info('alive'), every)),
      close: () => clearInterval(timer),
    };
  },
});

// protocol: lines. A client sends the name of a tool, and gets a line of JSON.
export const lines = defineProtocol('lines', (service) => ({
  server: createServer((socket) => {
    const answer = (value: object): boolean => socket.write(`${JSON.stringify(value)}\n`);
    createInterface(socket)
      .on('error', () => socket.destroy())
      .on('line', (name) => {
        service.call(name, {}, { peer: socket.remoteAddress }).then(
          (result) => answer({ result }),
          ({ code, message }: RpcError) => answer({ code, message }),
        );
      });
  }),
}));
