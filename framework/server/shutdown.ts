import { setTimeout as sleep } from 'node:timers/promises';
import { within } from '../call/timer.ts';
import type { Assembly } from './assembly.ts';

/** After the listeners close, requests already on their way are still taken for this long. */
const IN_FLIGHT = 50;

/**
 * Stops a server within `max_close_wait_time`. Each step has a share of that time, so a call that never ends
 * cannot keep plugins from closing or logs from being flushed. `serving` is false after a failed start.
 */
export async function shutDown(assembly: Assembly, serving: boolean, callLimit = Infinity): Promise<void> {
  const { services, logs } = assembly;
  const { close_wait_time, max_close_wait_time: total } = assembly.file.config.server;
  const logger = logs.logger();
  const started = performance.now();
  const reserve = Math.min(1000, total / 5);
  /** The time left, when `share` of the reserve is kept back. */
  const left = (share: number): number => total - share * reserve - (performance.now() - started);
  const step = async (name: string, limit: number, work: () => unknown): Promise<void> => {
    try {
      if (!(await within(limit, work()))) logger.warn(`${name} did not stop in time`);
    } catch (error) {
      logger.error(`${name} failed to stop`, { error });
    }
  };
  const stage = (name: 'drain' | 'close', share: number): Promise<unknown> =>
    Promise.all(
      services.flatMap(({ hosted }) =>
        hosted.stages.map((part) => step(hosted.name, left(share), () => part[name]?.())),
      ),
    );

  if (serving) {
    logger.info('stopping');
    for (const part of [...assembly.stages, ...services.flatMap(({ hosted }) => hosted.stages)]) {
      await step('a service', 0, () => part.leave?.());
    }
    const listening = services.some(({ listener }) => listener);
    if (listening && close_wait_time > 0) await sleep(Math.min(close_wait_time, left(1)));
    await Promise.all(services.map(async ({ listener }) => listener?.stopAccepting()));
    if (services.some(({ listener }) => listener?.connections)) await sleep(Math.min(IN_FLIGHT, total / 10));
  }

  for (const { hosted } of services) hosted.calls.closed = true;
  const idle = (): Promise<unknown> => Promise.all(services.map(({ hosted }) => hosted.calls.idle()));
  const draining = stage('drain', 1);
  if (!(await within(Math.min(callLimit, left(1)), idle()))) {
    logger.warn('aborting calls that did not finish', {
      calls: services.reduce((sum, { hosted }) => sum + hosted.calls.running, 0),
    });
    for (const { hosted } of services) hosted.calls.abortAll();
    await within(left(0.9), idle());
  }
  await draining;
  await stage('close', 0.7);
  for (const { listener } of services) listener?.close();

  const closers = [
    ...assembly.injector.closers(),
    ...assembly.stages.toReversed().map((part) => ({ name: 'the server', close: () => part.close?.() })),
    { name: 'the change feed', close: () => assembly.changes.close() },
    ...assembly.plugins.closers(),
    { name: 'the store', close: () => assembly.store.close() },
  ];
  for (const [i, { name, close }] of closers.entries())
    await step(name, left(0.3) / (i < closers.length - 1 ? 2 : 1), close);
  if (serving) logger.info('stopped');
  await logs.close(Math.max(0, left(0.1)));
}
