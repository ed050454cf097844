import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { Code, defineProtocol, RpcError } from 'mcp-berth';

// protocol: commands. A client sends a line such as ADD {"a":1,"b":2}, and gets OK or ERR.
export const commands = defineProtocol('commands', (service) => {
  const commandsOf = service.view(
    ({ methods }) => new Map(methods.callable.map((method) => [method.name.toUpperCase(), method])),
  );

  const serve = (line: string, peer: string | undefined, send: (line: string) => void): void => {
    const [, command = '', json = ''] = /^(\S*) ?(.*)/.exec(line) ?? [];
    const request = service.receive({ peer });
    const method = commandsOf(request).get(command);
    service.run(request, {
      method: command,
      target: method?.enabled ? method : undefined,
      decode(call) {
        call.requestText = json;
        try {
          return JSON.parse(json || '{}');
        } catch {
          throw new RpcError(Code.Decode, 'The arguments are not JSON.');
        }
      },
      respond(result, call) {
        call.responseText = JSON.stringify(result ?? null);
        send(`OK ${call.responseText}`);
      },
      fail: ({ code, message }) => send(`ERR ${code} ${JSON.stringify(message)}`),
    });
  };

  return {
    server: createServer((socket) => {
      createInterface(socket)
        .on('error', () => socket.destroy())
        .on('line', (line) => serve(line, socket.remoteAddress, (answer) => socket.write(`${answer}\n`)));
    }),
  };
});
