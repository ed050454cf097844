// The notice that ends a URL elicitation. It may come long after the call that asked.
import { requestText } from '../../transport/mcp/messages.ts';
import type { Operation, Reply } from '../operation.ts';
import { LOCAL_SCOPE } from '../sessions/relay.ts';

/** Returns the function that sends it, which does not keep the call in memory. Undefined if the revision has none. */
export function completionOf(operation: Operation, elicitationId: string): (() => void) | undefined {
  const { endpoint, call, session, scope, revision } = operation;
  if (!session || scope === undefined || !revision.urlElicitation) return undefined;
  const text = requestText('notifications/elicitation/complete', { elicitationId });
  // The reply of a connection outlasts its request.
  const lasts = scope.startsWith(LOCAL_SCOPE);
  let reply: Reply | undefined = lasts || !call.ended ? operation.reply : undefined;
  if (!lasts) call.onEnd(() => (reply = undefined));
  return () => {
    if (reply?.send(text, 'change')) return;
    endpoint.relay.send({ v: 1, type: 'notice', scope, text }).catch(() => undefined);
  };
}
