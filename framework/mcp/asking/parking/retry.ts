import { AsyncResource } from 'node:async_hooks';
import { subjectOf } from '../../../auth/subject.ts';
import { MarkedValues } from '../../../redact/marked-values.ts';
import type { Generation } from '../../../service/generation.ts';
import { invalidParams } from '../../../transport/mcp/errors.ts';
import { parseExact } from '../../../transport/mcp/messages.ts';
import type { Operation } from '../../operation.ts';
import { answersOf } from '../keys.ts';
import type { ParkedState } from '../request-state.ts';
import { RelayedError, type Join, type Marked, type Notice, type Outcome } from './outcome.ts';

const UNAVAILABLE = 'What this request calls is no longer available.';

/** Returns the state of a retry that may go on, once there is room for its outcome. */
export async function checkRetry(operation: Operation): Promise<ParkedState> {
  const { call, endpoint } = operation;
  const { generation, accessLog, pipeline } = endpoint.service;
  // The parked call keeps the time.
  call.liftDeadline();
  const state = await endpoint.states.openParked(operation);
  if (!(state.redact ? generation.mark(state.redact) : call.target)) throw invalidParams(UNAVAILABLE);
  if (state.redact) await checkPolicy(operation);
  if (accessLog.marks) call.incoming.marked ??= new MarkedValues(accessLog.marks);
  await call.untilItsTurn();
  pipeline.refuseIfOverloaded(call);
  return state;
}

/** A retry loads no tool from data, so a stand-in shows what the file now says of its name. */
async function checkPolicy({ call, request }: Operation): Promise<void> {
  const generation = call.incoming.generation as Generation;
  const name = request.params['name'] as string;
  if (!Object.hasOwn(generation.config.tools, name)) return;
  const ignore = (): void => undefined;
  const standIn = { kind: 'tool', name, group: '', origin: name, key: [], run: ignore } as const;
  const tool = await generation.compileTool(standIn, ignore, () => true);
  const refusal = tool.enabled ? tool.denial(call.caller) : invalidParams(UNAVAILABLE);
  if (refusal) throw refusal;
}

/** Takes a retry's answers to its parked call, and what follows to the client. */
export async function retry(operation: Operation, round: string, join: Join): Promise<string> {
  const { call, request } = operation;
  const answers = answersOf(request.params);
  const hide = ({ marked }: Marked): void => marked && call.incoming.marked?.addListed(marked);
  const notice = (given: Notice): void => {
    hide(given);
    if ('level' in given) operation.notify(given.level, given.data, given.logger);
    else operation.progress(given.progress, given.total, given.message);
  };
  const text = await new Promise<string>((settle, reject) => {
    const leave = join(round, call.aborted ? {} : answers, {
      progress: operation.wantsProgress,
      level: operation.logLevel,
      subject: subjectOf(call.caller),
      notice: AsyncResource.bind(notice),
      settle,
      fail: reject,
    });
    const cancel = (): void => {
      leave(true);
      reject(call.aborted);
    };
    if (call.aborted) cancel();
    else call.signal.addEventListener('abort', cancel);
  });
  const outcome = parseExact(text) as Outcome;
  hide(outcome);
  if ('error' in outcome) throw new RelayedError(outcome.error);
  return outcome.result;
}
