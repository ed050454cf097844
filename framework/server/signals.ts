const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** Calls `stop` at the first signal. With the handlers gone, a second one ends the process at once. */
export function onStopSignal(stop: () => void): () => void {
  const remove = (): void => {
    for (const signal of SIGNALS) process.off(signal, handler);
  };
  const handler = (): void => {
    remove();
    stop();
  };
  for (const signal of SIGNALS) process.on(signal, handler);
  return remove;
}
