import { setTimeout as sleep } from 'node:timers/promises';
import { within } from '../runtime/timers.ts';
import type { Stages } from '../service/hosted-service.ts';
import type { Assembly } from './assembly.ts';
import type { BoundService } from './named-service.ts';

/** After the listeners close, requests already on their way are still taken for this long. */
const IN_FLIGHT = 50;
/** How long a replica keeps an idle connection for a load balancer, which should drop it sooner. */
const LINGER = 1500;
const LINGER_POLL = 25;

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
  const leave = async (parts: readonly Stages[]): Promise<void> => {
    for (const part of parts) await step('a service', 0, () => part.leave?.());
  };
  const stage = (name: 'drain' | 'close', share: number): Promise<unknown> =>
    Promise.all(
      services.flatMap(({ hosted }) =>
        hosted.stages.map((part) => step(hosted.name, left(share), () => part[name]?.())),
      ),
    );

  if (serving) {
    logger.info('stopping');
    await leave(assembly.stages);
    const parts = services.flatMap(({ hosted }) => hosted.stages);
    const waits = close_wait_time > 0 && services.some(({ listener }) => listener);
    if (waits) {
      await leave(parts);
      await sleep(Math.min(close_wait_time, left(1)));
    }
    await Promise.all(services.map(async ({ listener }) => listener?.stopAccepting()));
    // Leaving makes a proxy connect anew for each request, and a connection made as the listener closes is reset.
    if (!waits) await leave(parts);
    if (services.some(({ listener }) => listener?.connections)) await sleep(Math.min(IN_FLIGHT, total / 10));
    if (assembly.file.config.plugins.store?.redis) {
      const balanced = services.filter((service) => service.listener && /^https?:/.test(service.url ?? ''));
      for (const service of services) service.hosted.calls.closed = !balanced.includes(service);
      await Promise.all(balanced.map((service) => linger(service, () => left(1))));
    }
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

/**
 * A load balancer cannot send a POST elsewhere once it has written it to a connection, so a replica refuses none.
 * It answers one more request on each open connection, and a stream that ends hands its connection back for that.
 */
async function linger({ hosted, listener }: BoundService, timeLeft: () => number): Promise<void> {
  let busy = performance.now();
  while (timeLeft() > LINGER_POLL) {
    // Each time, since one of those last requests may open a standing stream. The final drain reports failures.
    await Promise.allSettled(hosted.stages.map(async (part) => within(0, part.drain?.())));
    if (hosted.calls.running > 0) busy = performance.now();
    else if (listener!.connections === 0 || performance.now() - busy > LINGER) break;
    await sleep(LINGER_POLL);
  }
  hosted.calls.closed = true;
}
