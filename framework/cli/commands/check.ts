import { isExposed } from '../../config/backend-keys.ts';
import { requireService } from '../../config/checks.ts';
import type { Config } from '../../config/config.ts';
import { formatProblem, StartupError, type Problem } from '../../errors/startup-error.ts';
import { relayedOf } from '../../method/relayed.ts';
import { RunningServer } from '../../server/server.ts';
import { checkBinding, checkLogFiles, ON_THIS_MACHINE } from '../check/machine.ts';
import { linesOf, toolListsOf, type ToolLists } from '../check/tool-lists.ts';
import { readCommandConfig, type FileOptions } from '../file-options.ts';
import { installLoader } from '../loader/install.ts';
import { reserveStdout } from '../stdout.ts';

interface ServiceReport extends ToolLists {
  name: string;
  protocol: string;
  address: string;
  methods: { kind: string; name: string }[];
}

interface Report {
  problems: readonly Problem[];
  services: ServiceReport[];
}

export async function checkCommand({ json, ...files }: FileOptions & { json?: boolean }): Promise<number> {
  const stdout = reserveStdout();
  await installLoader();
  const { problems, services } = await inspect(files);
  const ok = problems.every(({ severity }) => severity !== 'error');
  const lines = services.map(({ name, protocol, address, methods, ...lists }) => {
    const kinds = [...new Set(methods.map(({ kind }) => kind))].map((kind) => {
      const count = methods.filter((method) => method.kind === kind).length;
      return `${count} ${kind}${count === 1 ? '' : 's'}`;
    });
    const head = `${name} (${protocol}, ${address}): ${kinds.join(', ') || 'no classes'}`;
    return `${[head, ...linesOf(lists)].join('\n')}\n`;
  });
  if (!json) for (const problem of problems) console.error(formatProblem(problem));
  const text = json
    ? `${JSON.stringify({ ok, problems, services }, null, 2)}\n`
    : ok
      ? `${lines.join('')}${summary(problems)}\n`
      : '';
  await new Promise((resolve) => stdout.once('error', resolve).write(text, resolve));
  return ok ? 0 : 1;
}

function summary(warnings: readonly Problem[]): string {
  if (warnings.some(({ message }) => message.startsWith(ON_THIS_MACHINE)))
    return 'The files have no mistakes, but it may not start on this machine. Read the warnings above.';
  return warnings.length === 0 ? 'No mistakes found.' : 'It can start, but read the warnings above.';
}

async function inspect(files: FileOptions): Promise<Report> {
  try {
    const file = readCommandConfig(files);
    requireService(file);
    const server = await RunningServer.create(file, { checkOnly: true });
    await server.check((listeners) => {
      for (const listener of listeners) checkBinding(listener, file.directory);
      server.assembly.problems.push(...checkLogFiles(file));
    });
    await server.close();
    warnOfNoMcp(server);
    warnOfIdleBackends(server);
    const shown = (file.masked() as Config).server.service;
    const services = shown.map(({ name, protocol, address }, i) => {
      const service = server.assembly.services[i]!;
      // No upstream has been asked, so what is there of one only stands for its lists.
      const known = service.generation.methods.all.filter(({ definition }) => !relayedOf(definition));
      const methods = known.map((method) => ({
        kind: method.kind,
        name: method.name,
      }));
      const lists = toolListsOf(service, server.assembly.mcpOf(service).endpoint?.catalog);
      return { name, protocol, address, methods, ...lists };
    });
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

/** An MCP server or an OpenAPI document is listed for its tools. A source may use any backend, and nothing tells which. */
function warnOfIdleBackends({ assembly }: RunningServer): void {
  const { file, clients, services, problems } = assembly;
  if (services.some(({ hasSources }) => hasSources)) return;
  for (const [index, client] of [...clients.current.values()].entries()) {
    const { config, upstream, rest } = client;
    if (!upstream && !rest?.document) continue;
    if (clients.isInjected(client) || isExposed(config, file.config.server.service)) continue;
    const message = `nothing exposes or injects ${config.name}, so none of its tools is served`;
    const fix = `Add { backend: ${config.name}, include: ['*'] } to a service's mcp.expose, or remove the entry.`;
    problems.push(file.problem(['client', 'service', index], message, fix, 'warning'));
  }
}
