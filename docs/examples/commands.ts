import { createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { Code, defineProtocol, RpcError, type Call } from 'mcp-berth';

const gone = new RpcError(Code.Cancelled, 'The client went away.', { type: 'framework' });

// protocol: commands. A client sends a line such as ADD {"a":1,"b":2}, and gets OK or ERR.
export const commands = defineProtocol('commands', (service) => {
  const commandsOf = service.view(
    ({ methods }) => new Map(methods.callable.map((method) => [method.name.toUpperCase(), method])),
  );

  const serve = (line: string, socket: Socket, running: Set<Call>): void => {
    const send = (answer: string, call: Call | undefined): void => {
      if (call) running.delete(call);
      socket.write(`${answer}\n`);
    };
    const [, command = '', json = ''] = /^(\S*) ?(.*)/.exec(line) ?? [];
    const request = service.receive({ peer: socket.remoteAddress });
    service.run(request, {
      method: command,
      target: commandsOf(request).get(command),
      decode(call) {
        // With `auth`, the client may have gone while its token was checked.
        if (socket.destroyed) call.abort(gone);
        running.add(call);
        call.requestText = json;
        try {
          return JSON.parse(json || '{}');
        } catch {
          throw new RpcError(Code.Decode, 'The arguments are not JSON.', { type: 'framework' });
        }
      },
      respond(result, call) {
        call.responseText = JSON.stringify(result ?? null);
        send(`OK ${call.responseText}`, call);
      },
      fail: ({ code, message }, call) => send(`ERR ${code} ${JSON.stringify(message)}`, call),
    });
  };

  return {
    server: createServer((socket) => {
      const running = new Set<Call>();
      socket.on('close', () => running.forEach((call) => call.abort(gone)));
      createInterface(socket)
        .on('error', () => socket.destroy())
        .on('line', (line) => serve(line, socket, running));
    }),
  };
});
