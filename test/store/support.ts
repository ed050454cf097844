import { setTimeout as sleep } from 'node:timers/promises';

export const LONG = { ttl: 60_000, max: 1000 };

export async function until(condition: () => unknown, patience = 20_000): Promise<void> {
  const end = performance.now() + patience;
  while (!(await condition())) {
    if (performance.now() > end) throw new Error(`Never came true: ${String(condition)}`);
    await sleep(10);
  }
}

/** A listener that notes what it hears, gaps included. */
export function recorder<Message = string>() {
  const heard: (Message | 'gap')[] = [];
  return {
    heard,
    message: (message: Message) => void heard.push(message),
    gap: () => void heard.push('gap'),
  };
}
