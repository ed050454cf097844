// GET and PUT /cmds/tools: the declared tools, and the switches that turn them off on every replica.
import type { Request, Response } from 'express';
import { chooseFrom } from '../errors/suggest.ts';
import { within } from '../runtime/timers.ts';
import type { AdminHost } from './host.ts';
import { fail, fieldsOf, succeed } from './reply.ts';

const FIELDS = ['name', 'enabled', 'by'];
const USAGE = 'Send name=<tool> and enabled=true or enabled=false, as a form or as JSON.';
/** How long a request waits for the store's record, before it goes by this replica's copy. */
const READ_LIMIT = 500;

interface ToolState {
  name: string;
  /** Null for a switch whose tool this replica does not have. */
  service: string | null;
  enabled: boolean;
  off_by: ('file' | 'switch')[];
}

interface Order {
  name: string;
  enabled: boolean;
  /** Who the sender says it is. The admin token names nobody. */
  by: string | undefined;
}

export async function tools(host: AdminHost, req: Request, res: Response): Promise<void> {
  if (req.method !== 'GET' && req.method !== 'PUT')
    return fail(res.set('allow', 'GET, PUT'), 'List the tools with GET, and switch one with PUT.', 405);
  const order = req.method === 'PUT' ? orderOf(req) : undefined;
  if (typeof order === 'string') return fail(res, `${order} ${USAGE}`, 400);
  const isCurrent = await within(READ_LIMIT, host.app.changes.switches.read()).catch(() => false);
  if (order) return switchTool(host, order, req, res);
  const message = isCurrent
    ? ''
    : 'The shared store is unavailable. These switches are the last that this replica knew.';
  succeed(res, { message, shared: host.app.hasSharedStore, tools: statesOf(host) });
}

async function switchTool(host: AdminHost, order: Order, req: Request, res: Response): Promise<void> {
  const { changes, logs, hasSharedStore: shared } = host.app;
  const { name, enabled, by } = order;
  const all = statesOf(host);
  const declared = new Set(all.flatMap((tool) => (tool.service === null ? [] : tool.name)));
  const wasOff = changes.switches.isOff('tool', name);
  if (!declared.has(name) && !wasOff) {
    const sourced = host.services.some((service) => service.hasOwnToolsUnder(service.generation));
    const note = sourced ? ' The tools of a tool source have no switch: turn one off in the file.' : '';
    return fail(res, `No tool is named "${name}". ${chooseFrom(name, declared)}${note}`, 404);
  }
  if (!declared.has(name) && !enabled)
    return fail(res, `No tool is named "${name}" any more. Clear its switch with enabled=true.`, 404);

  const about = {
    tool: name,
    enabled,
    by,
    peer: req.socket.remoteAddress,
    user_agent: req.headers['user-agent'],
  };
  try {
    await changes.setEnabled('tool', name, enabled);
  } catch (error) {
    logs.logger().error('a tool could not be switched on every replica', { ...about, error });
    const message =
      'The shared store is unavailable, so the switch has reached some replicas or none. Send it again when the store is back.';
    return fail(res.set('retry-after', '1'), message, 503);
  }
  logs.logger().info('a tool was switched', { ...about, was: !wasOff });

  const now = statesOf(host).filter((tool) => tool.name === name);
  const offInFile = now.filter(({ off_by }) => enabled && off_by.includes('file'));
  if (offInFile.length === 0) return succeed(res, { shared, tools: now });
  const message =
    `Its switch is cleared, but the file turns ${name} off in ${offInFile.map(({ service }) => service).join(', ')}, ` +
    `and a switch cannot turn that on. Remove tools.${name}.enabled from the file, and reload.`;
  if (offInFile.length < now.length) succeed(res, { message, shared, tools: now });
  else fail(res, message, 409, { shared, tools: now });
}

function statesOf({ app, services }: AdminHost): ToolState[] {
  const switchedOff = new Set(app.changes.switches.namesOff('tool'));
  const stateOf = (name: string, service: string | null, offInFile: boolean): ToolState => {
    const off_by: ToolState['off_by'] = offInFile ? ['file'] : [];
    if (switchedOff.has(name)) off_by.push('switch');
    return { name, service, enabled: off_by.length === 0, off_by };
  };
  const declared = services.flatMap(({ name: service, generation }) =>
    generation.methods
      .ofKind('tool')
      .map(({ name, rules }) => stateOf(name, service, rules.policy?.enabled === false)),
  );
  const names = new Set(declared.map(({ name }) => name));
  const left = [...switchedOff].filter((name) => !names.has(name));
  return [...declared, ...left.map((name) => stateOf(name, null, false))];
}

/** Returns what is wrong as text. */
function orderOf(req: Request): Order | string {
  const fields = fieldsOf(req, FIELDS, 'switches one tool');
  if (typeof fields === 'string') return fields;
  const { name, enabled, by } = fields;
  if (typeof name !== 'string' || name === '') return 'name must be the name of one tool.';
  if (![true, false, 'true', 'false'].includes(enabled as string)) return 'enabled must be true or false.';
  if (by !== undefined && typeof by !== 'string') return 'by must be text.';
  return { name, enabled: enabled === true || enabled === 'true', by };
}
