import type { Client } from '../../client/client.ts';
import { chooseFrom } from '../../errors/suggest.ts';
import { messageSchema } from '../../codec/protobuf/message-schema.ts';
import type { ProtoMethod } from '../../codec/protobuf/message-type.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { refusingUnknownKeys } from '../../schema/compile.ts';
import type { MethodDefinition } from '../../method/served-method.ts';

/** Adds a tool for each method that `mcp.expose` lists, and reports those that cannot be one. */
export function expose(service: HostedService, clients: ReadonlyMap<string, Client>): void {
  for (const [i, { backend, methods }] of service.config.mcp!.expose.entries()) {
    const entry = ['mcp', 'expose', i];
    const client = clients.get(backend);
    if (client === undefined) {
      service.report(
        [...entry, 'backend'],
        `no backend is named "${backend}"`,
        chooseFrom(backend, clients.keys()),
      );
      continue;
    }
    if (client.config.proto.length === 0) {
      const fix = 'Add proto to its entry under client.service.';
      service.report([...entry, 'backend'], `${backend} has no .proto to take schemas from`, fix);
      continue;
    }
    for (const [j, { method, name, description }] of methods.entries()) {
      const key = [...entry, 'methods', j];
      const { proto } = client.methods.find(method);
      if (proto === undefined) {
        const message = `the .proto of ${backend} has no method "${method}"`;
        service.report([...key, 'method'], message, chooseFrom(method, client.methods.names));
      } else if (proto.streaming) {
        service.report(
          [...key, 'method'],
          `${method} streams, and streaming RPCs are not supported`,
          'Remove it.',
        );
      } else {
        service.methods.add(toolOf(client, proto, name ?? proto.name, description ?? proto.comment), key);
      }
    }
  }
}

function toolOf(
  client: Client,
  proto: ProtoMethod,
  name: string,
  description?: string,
): MethodDefinition<'tool'> {
  const request = messageSchema(proto.input, 'input');
  // Arguments have names, and the JSON form of some well-known types is a bare value.
  const isBare = request['type'] !== 'object';
  // Every proto3 field is optional, so a dropped key would reach the backend as a zero.
  const input = refusingUnknownKeys(
    isBare ? { type: 'object', properties: { value: request }, required: ['value'] } : request,
  );
  return {
    kind: 'tool',
    name,
    group: client.config.name,
    origin: proto.path,
    options: { description, input, output: messageSchema(proto.output, 'output') },
    self: () => client,
    run: (args, ctx) => client.call(ctx, proto.path, isBare ? (args as { value: unknown }).value : args),
  };
}
