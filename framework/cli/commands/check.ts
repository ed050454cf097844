import { readConfig } from '../../config/read-config.ts';
import { formatProblem, StartupError, type Problem } from '../../errors/startup-error.ts';
import { RunningServer } from '../../server/server.ts';
import { installLoader } from '../loader/install.ts';
import { reserveStdout } from '../stdout.ts';

interface Report {
  problems: readonly Problem[];
  services: { name: string; protocol: string; address: string; methods: { kind: string; name: string }[] }[];
}

export async function checkCommand({ conf, json }: { conf?: string; json?: boolean }): Promise<number> {
  const stdout = reserveStdout();
  await installLoader();
  const { problems, services } = await inspect(conf);
  const ok = problems.every(({ severity }) => severity !== 'error');
  const lines = services.map(({ name, protocol, address, methods }) => {
    const kinds = [...new Set(methods.map(({ kind }) => kind))].map((kind) => {
      const count = methods.filter((method) => method.kind === kind).length;
      return `${count} ${kind}${count === 1 ? '' : 's'}`;
    });
    return `${name} (${protocol}, ${address}): ${kinds.join(', ') || 'no classes'}\n`;
  });
  if (!json) for (const problem of problems) console.error(formatProblem(problem));
  const text = json
    ? `${JSON.stringify({ ok, problems, services }, null, 2)}\n`
    : ok
      ? `${lines.join('')}${problems.length === 0 ? 'No mistakes found.' : 'It can start, but read the warnings above.'}\n`
      : '';
  await new Promise((resolve) => stdout.once('error', resolve).write(text, resolve));
  return ok ? 0 : 1;
}

async function inspect(conf: string | undefined): Promise<Report> {
  try {
    const server = await RunningServer.create(readConfig({ conf }), { checkOnly: true });
    await server.check();
    await server.close();
    warnOfNoMcp(server);
    const services = server.assembly.services.map(({ name, config: { protocol, address }, generation }) => ({
      name,
      protocol,
      address,
      methods: generation.methods.all.map((method) => ({ kind: method.kind, name: method.name })),
    }));
    return { problems: server.problems, services };
  } catch (error) {
    if (error instanceof StartupError) return { problems: error.problems, services: [] };
    throw error;
  }
}

/** `protocol` defaults to trpc, which surprises whoever came for MCP. */
function warnOfNoMcp({ assembly }: RunningServer): void {
  if (assembly.services.some((service) => assembly.mcpOf(service).endpoint)) return;
  for (const { generation, config, report } of assembly.services) {
    if (generation.methods.ofKind('tool').length === 0) continue;
    const message = `its tools are served as ${config.protocol} RPCs, and no service speaks MCP`;
    report(['protocol'], message, 'For MCP, set protocol: http_no_protocol.', 'warning');
  }
}
