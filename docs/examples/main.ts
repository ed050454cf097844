// docs/examples/main.ts
import { createServer, Service, Tool } from 'mcp-berth';

@Service()
class Greeter {
  @Tool({ description: 'Says hello' })
  hello(): string {
    return 'Hello';
  }
}

const server = await createServer();
server.service('trpc.amc.demo.mcp').register(Greeter);
await server.serve();
