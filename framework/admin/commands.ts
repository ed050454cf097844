import express, { Router, type Request, type Response } from 'express';
import { upstreamStates } from '../client/backends.ts';
import { StartupError } from '../errors/startup-error.ts';
import { messageOf } from '../errors/rpc-error.ts';
import type { Level } from '../log/logger.ts';
import type { Logs } from '../log/logs.ts';
import type { AdminHost } from './host.ts';
import { fail, field, succeed } from './reply.ts';
import { tasks } from './tasks-command.ts';
import { tools } from './tools-command.ts';

const LEVELS: readonly Level[] = ['trace', 'debug', 'info', 'warn', 'error', 'fatal'];

/** tRPC-Go's commands, and ours. `paths` returns every route of the port. */
export function commands(host: AdminHost, paths: () => string[]): Router {
  const { logs } = host.app;
  const text = express.text({ type: () => true, limit: '4kb' });
  return Router()
    .all('/cmds', (_, res) => succeed(res, { cmds: paths() }))
    .all('/version', (_, res) => succeed(res, { version: `v${host.version()}` }))
    .all('/cmds/config', (_, res) => succeed(res, { content: host.app.file.masked() }))
    .all('/cmds/loglevel', express.urlencoded({ limit: '4kb' }), (req, res) => logLevel(logs, req, res))
    .all('/cmds/upstreams', (_, res) => succeed(res, { upstreams: upstreams(host) }))
    .all('/cmds/reload', (req, res) => reload(host, req, res))
    .all('/cmds/tasks', text, (req, res) => tasks(host, req, res))
    .all('/cmds/tools', text, (req, res) => tools(host, req, res));
}

function upstreams({ app }: AdminHost): object[] {
  return upstreamStates(app.backends).map((state) => ({
    ...state,
    since: new Date(state.since).toISOString(),
    reason: state.reason && app.logs.hide(state.reason),
  }));
}

async function reload(host: AdminHost, req: Request, res: Response): Promise<void> {
  if (req.method !== 'POST') return fail(res.set('allow', 'POST'), 'Reload this replica with POST.', 405);
  try {
    const { changes, warnings } = await host.reload();
    succeed(res, { changes, ...(warnings.length > 0 && { problems: warnings }) });
  } catch (error) {
    if (!(error instanceof StartupError)) return fail(res, messageOf(error), 503);
    const message = 'The reload was refused, and the old configuration still serves.';
    fail(res, message, 422, { problems: error.problems });
  }
}

function logLevel(logs: Logs, req: Request, res: Response): void {
  if (req.method !== 'GET' && req.method !== 'PUT')
    return fail(res.set('allow', 'GET, PUT'), 'Read the level with GET, and set it with PUT.', 405);
  const parameter = (name: string): string | undefined => field(req.body, name) ?? field(req.query, name);
  const logger = parameter('logger') ?? 'default';
  const output = parameter('output') ?? '0';
  if (!logs.names.includes(logger)) return fail(res, `logger ${logger} not found`);
  const current = logs.level(logger, Number(output));
  if (current === undefined) return fail(res, `logger ${logger} has no output ${output}`);
  if (req.method === 'GET') return succeed(res, { level: current });

  const level = LEVELS.find((known) => known === field(req.body, 'value'));
  if (!level) return fail(res, `send a form with value=<level>, one of ${LEVELS.join(', ')}`);
  logs.setLevel(logger, Number(output), level);
  succeed(res, { level, prelevel: current });
}
