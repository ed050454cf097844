import { constants } from 'node:os';

const SIGNALS = ['SIGTERM', 'SIGINT'] as const;
/** Ctrl-C reaches both npm and its child, and npm passes its own on. A repeat this soon is that echo. */
const ECHO = 50;
/** Once every server has stopped, how long the rest of the program has to finish before the process is ended. */
const EXIT_GRACE = 1000;
const OURS = Symbol.for('mcp-berth.stopSignal');

/**
 * Calls `stop` at the first signal and then lets the process end. A second signal ends it at once: by an exit,
 * since the first process of a container has no default action to fall back on. Returns a function that stops listening.
 */
export function onStopSignal(stop: () => Promise<void>): () => void {
  let first: { signal: string; at: number } | undefined;
  const handler = (signal: (typeof SIGNALS)[number]): void => {
    if (first === undefined) {
      first = { signal, at: performance.now() };
      void stop().then(exitUnlessServing);
    } else if (signal !== first.signal || performance.now() - first.at > ECHO) {
      process.exit(128 + constants.signals[signal]);
    }
  };
  Object.assign(handler, { [OURS]: true });
  for (const signal of SIGNALS) process.on(signal, handler);
  return () => {
    for (const signal of SIGNALS) process.off(signal, handler);
  };
}

/** Another server of this process may still be draining. The last one ends the process. */
function exitUnlessServing(): void {
  if (process.listeners('SIGTERM').some((listener) => OURS in listener)) return;
  setTimeout(() => process.exit(), EXIT_GRACE).unref();
}
