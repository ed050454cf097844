import { isId, type Id, type Message } from '../../transport/mcp/messages.ts';

const MAX_KEPT = 100;

/** The id of the request that the message cancels, if it cancels one. */
export function cancelledId(message: Message): Id | undefined {
  if (message.type !== 'request' || message.method !== 'notifications/cancelled') return undefined;
  const id = message.params['requestId'];
  return isId(id) ? id : undefined;
}

/** The latest cancellations of one connection. They can overtake a request that waits for its tool on the way there. */
export class Cancellations {
  /** When each came. */
  readonly #heard = new Map<Id, number>();

  /** Leaves out the requests that were cancelled within the milliseconds that they have `waited`. */
  sift(parsed: Message | Message[], waited: number): Message | Message[] | undefined {
    const now = performance.now();
    const wanted = [parsed].flat().filter((message) => {
      if (message.type !== 'request' || message.id === undefined) return true;
      return (this.#heard.get(message.id) ?? -Infinity) < now - waited;
    });
    for (const id of wanted.map(cancelledId)) {
      if (id === undefined) continue;
      this.#heard.delete(id);
      this.#heard.set(id, now);
      if (this.#heard.size > MAX_KEPT) this.#heard.delete(this.#heard.keys().next().value!);
    }
    return Array.isArray(parsed) && wanted.length > 0 ? wanted : wanted[0];
  }
}
