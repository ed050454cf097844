let waiting: (() => void)[] = [];

function runWaiting(): void {
  const batch = waiting;
  waiting = [];
  for (const work of batch) work();
}

/**
 * Runs `work` when this turn of the event loop has read all that has arrived. Unlike with `setImmediate`, no promise
 * continues between two pieces of work, so the calls of one turn take each step together while its code is in the
 * processor's cache. `work` must not throw.
 */
export function atEndOfTurn(work: () => void): void {
  if (waiting.push(work) === 1) setImmediate(runWaiting);
}
