import type { Unsubscribe } from './store.ts';

const RETRY_DELAY = 500;

/**
 * Holds a subscription for the life of a server, which may start while the store is down. `catchUp` runs once it is
 * made and after each gap, and is tried again until it succeeds. Resolves after one attempt.
 */
export async function keepListening(
  subscribe: (gap: () => void) => Promise<Unsubscribe>,
  catchUp: () => Promise<void> | void,
): Promise<Unsubscribe> {
  let unsubscribe: Unsubscribe | undefined;
  let retry: NodeJS.Timeout | undefined;
  let stopped = false;

  const attempt = async (): Promise<void> => {
    clearTimeout(retry);
    try {
      unsubscribe ??= await subscribe(() => void attempt());
      await (stopped ? unsubscribe() : catchUp());
    } catch {
      if (!stopped) retry = setTimeout(() => void attempt(), RETRY_DELAY).unref();
    }
  };
  await attempt();

  return async () => {
    stopped = true;
    clearTimeout(retry);
    await unsubscribe?.();
  };
}
