import { renewSubject, subjectOf } from '../../auth/subject.ts';
import { isObject } from '../../codec/json.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import { Timer } from '../../runtime/timers.ts';
import { requestText, type Response } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { callEnded, refused, unanswered, type Question } from './questions.ts';
import { claimsOf } from './request-state.ts';

/** Before 2026-07-28, a question is a request to the client, and the method waits for its response. */
export async function askLive(
  operation: Operation,
  pending: Promise<Question>,
  withdrawn?: AbortSignal,
): Promise<unknown> {
  const question = await pending;
  const { result, error } = await operation.call.pauseDeadline(exchange(operation, question, withdrawn));
  if (!isObject(result)) throw refused(question, error);
  const reading = await question.read(result);
  if (reading.problem === undefined) return reading.value;
  throw frameworkError(
    Code.Validation,
    `The client's answer to ${question.method} is not valid: ${reading.problem}`,
  );
}

async function exchange(
  operation: Operation,
  { method, params }: Question,
  withdrawn: AbortSignal | undefined,
): Promise<Response> {
  const { endpoint, call, reply, scope } = operation;
  if (call.aborted) throw call.aborted;
  withdrawn?.throwIfAborted();
  // Any other method may be answered for as long as a drain lets it run.
  const questions = operation.waits ? endpoint.questions : undefined;
  if (questions?.refusal) throw questions.refusal;
  if (operation.finished || scope === undefined)
    throw new Error('The call has ended, so its client cannot be asked.');

  let settle!: { resolve(response: Response): void; reject(error: unknown): void };
  const answer = new Promise<Response>((resolve, reject) => (settle = { resolve, reject }));
  // If sending throws, nothing awaits it, and the end of the call still rejects it.
  answer.catch(() => undefined);
  const [id, forget] = endpoint.relay.expect(scope, (response, caller) => {
    const subject = subjectOf(caller);
    if (subject && claimsOf(caller) === claimsOf(call.caller)) renewSubject(call.incoming, subject);
    settle.resolve(response);
  });
  const withdraw = (reason: unknown): void => {
    if (!operation.finished) reply.send(requestText('notifications/cancelled', { requestId: id }));
    settle.reject(reason);
  };
  const limit = operation.config.ask_timeout;
  const timer = new Timer(limit, () => withdraw(unanswered(limit)));
  const close = questions?.add(withdraw);
  const onAbort = (): void => withdraw(call.aborted ?? withdrawn!.reason);
  const stopListening = call.onAbort(onAbort);
  withdrawn?.addEventListener('abort', onAbort);
  call.onEnd(() => settle.reject(callEnded()));
  try {
    if (!reply.send(requestText(method, params, id))) {
      settle.reject(
        frameworkError(Code.Validation, 'This needs to ask the client, which must accept text/event-stream.'),
      );
    }
    return await answer;
  } finally {
    forget();
    close?.();
    timer.cancel();
    stopListening();
    withdrawn?.removeEventListener('abort', onAbort);
  }
}
