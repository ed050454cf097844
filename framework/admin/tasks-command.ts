// GET and DELETE /cmds/tasks: the tasks that run on this replica, and cancelling one on any.
import type { Request, Response } from 'express';
import type { Tasks } from '../mcp/tasks/tasks.ts';
import { maskTokens } from '../redact/secrets.ts';
import type { AdminHost } from './host.ts';
import { fail, fieldsOf, succeed } from './reply.ts';
import { keep } from './traffic/recent-calls.ts';
import { Scrubber } from './view/scrubber.ts';

const MAX_LISTED = 1000;
const MAX_TEXT = 1024;
const ID = /^(task_[\da-f]{16})(?:\.\.\.|([\da-f]{28}))?$/;
const USAGE = 'Send id=<task>, as the log or GET /cmds/tasks shows it.';

export async function tasks(host: AdminHost, req: Request, res: Response): Promise<void> {
  const all = host.services.flatMap((service) => host.tasksOf(service) ?? []);
  if (req.method === 'GET') return succeed(res, list(all, new Scrubber(host)));
  if (req.method === 'DELETE') return cancel(all, req, res);
  fail(res.set('allow', 'GET, DELETE'), 'List the tasks with GET, and cancel one with DELETE.', 405);
}

function list(all: Tasks[], scrubber: Scrubber): object {
  const running = all
    .flatMap(({ service, held }) => [...held.values()].map((lease) => ({ service: service.name, lease })))
    .filter(({ lease }) => lease.status)
    .toSorted((a, b) => a.lease.task.createdAt - b.lease.task.createdAt);
  const shown = running.slice(0, MAX_LISTED).map(({ service, lease }) => {
    const { task, call, status, attempt } = lease;
    const scrubbed = (text: string | undefined): string | null =>
      text === undefined ? null : scrubber.text(keep(text, MAX_TEXT), MAX_TEXT, call?.incoming.marked);
    return {
      service,
      id: maskTokens(task.id),
      tool: scrubbed(task.tool),
      caller: scrubbed(call?.caller?.id),
      status,
      message: scrubbed(lease.message),
      age_ms: Math.max(0, Date.now() - task.createdAt),
      attempt,
      request_id: call?.requestId ?? null,
    };
  });
  return { running: running.length, tasks: shown };
}

/** While the store is away, it rejects with the store's 503. */
async function cancel(all: Tasks[], req: Request, res: Response): Promise<void> {
  const fields = fieldsOf(req, ['id', 'by'], 'cancels one task');
  if (typeof fields === 'string') return fail(res, `${fields} ${USAGE}`, 400);
  const { id: given, by } = fields;
  const [, start, rest] = (typeof given === 'string' && ID.exec(given)) || [];
  if (start === undefined) return fail(res, `id must be the id of one task. ${USAGE}`, 400);
  if (by !== undefined && typeof by !== 'string') return fail(res, 'by must be text.', 400);

  const id = `${start}...`;
  const searches = all.map(async (owner) => {
    const ids = rest ? [start + rest] : await owner.oversight.find(id);
    return ids.map((whole) => ({ owner, whole }));
  });
  const found = (await Promise.all(searches)).flat();
  if (!rest && found.length > 1)
    return fail(res, `Several tasks' ids begin as ${id} does. Send the whole id, which its caller has.`, 409);
  for (const { owner, whole } of found) {
    const outcome = await owner.records.cancel(whole, 'The task was cancelled by an operator.');
    if (outcome === undefined) continue;
    const { task, cancelled } = outcome;
    const reply = { task: { service: owner.service.name, id, tool: task.tool, status: task.status } };
    const state = task.status === 'working' ? 'is already committing its work' : 'has already ended';
    if (task.status !== 'cancelled') return fail(res, `${id} ${state}, so it was not cancelled.`, 409, reply);
    const sender = { by, peer: req.socket.remoteAddress, user_agent: req.headers['user-agent'] };
    if (cancelled) owner.log('info', 'a task was cancelled by an operator', task, sender);
    return succeed(res, { ...reply, message: cancelled ? '' : 'It had been cancelled already.' });
  }
  const why = all.some(({ isShared }) => isShared)
    ? 'No replica says that it runs it. It may have ended or be waiting for a restart, or its replica may be stalled.'
    : 'It has ended, or runs on another replica, which only a shared store could reach.';
  fail(res, `${id} was not found. ${why}`, 404);
}
