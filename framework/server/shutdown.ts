import { setTimeout as sleep } from 'node:timers/promises';
import { runStep, type Part, type StopStep } from '../runtime/lifecycle.ts';
import { Timer, within } from '../runtime/timers.ts';
import type { HostedService } from '../service/hosted-service.ts';
import type { Assembly } from './assembly.ts';

/** With no `close_wait_time`, the time that callers get to see that the server has left its registry. */
const NOTICE = 1000;
/** After the listeners close, requests already on their way are still taken for this long. */
const IN_FLIGHT = 50;
/** How long a replica keeps an idle connection for a load balancer, which should drop it sooner. */
const LINGER = 1500;
const LINGER_POLL = 25;
/** Questions are withdrawn up to this long before calls are aborted, so that their methods can clean up. */
const CLEAN_UP = 2000;

/**
 * Stops a server within `max_close_wait_time`. Each step has a share of that time, so a call that never ends
 * cannot keep plugins from closing or logs from being flushed. `serving` is false after a failed start.
 */
export async function shutDown(assembly: Assembly, serving: boolean, callLimit = Infinity): Promise<void> {
  const { services, logs, infrastructure, serviceParts } = assembly;
  const { close_wait_time, max_close_wait_time: total } = assembly.file.config.server;
  const logger = logs.logger();
  const started = performance.now();
  const reserve = Math.min(1000, total / 5);
  /** The time left, when `share` of the reserve is kept back. */
  const left = (share: number): number => total - share * reserve - (performance.now() - started);
  const stop = async (part: Part, step: StopStep, limit: number): Promise<void> => {
    try {
      if (!(await within(limit, runStep(part, step))))
        logger.warn(`${part.name} did not stop in time`, { waiting_for: part.waitingFor?.() });
    } catch (error) {
      logger.error(`${part.name} failed to stop`, { error });
    }
  };
  const together = (parts: readonly Part[], step: StopStep, limit: number): Promise<unknown> =>
    Promise.all(parts.map((part) => stop(part, step, limit)));
  const pipelines = services.map(({ pipeline }) => pipeline);

  const questionsEnd = new Timer(Math.min(callLimit, left(1)) - Math.min(CLEAN_UP, total / 5), () =>
    services.forEach((service) => service.withdrawQuestions()),
  );

  if (serving) logger.info('stopping');
  if (serving && !assembly.overStdio) {
    await together(infrastructure, 'leave', left(1) / 4);
    const wait = close_wait_time || (assembly.isAdvertised ? Math.min(NOTICE, total / 5) : 0);
    const waits = wait > 0 && services.some(({ listener }) => listener);
    if (waits) {
      await together(serviceParts, 'leave', left(1) / 4);
      await sleep(Math.min(wait, left(1)));
    }
    // With no other replica to take them, answers and cancellations must still be able to connect.
    const needed = new Set<HostedService>();
    const ask = async (service: HostedService): Promise<unknown> =>
      (await service.needsPort()) && needed.add(service);
    await within(left(1) / 4, Promise.all(services.map(ask)));
    const closing = services.filter((service) => !needed.has(service));
    await Promise.all(closing.map(async ({ listener }) => listener?.stopAccepting()));
    // Leaving makes a proxy connect anew for each request, and a connection made as the listener closes is reset.
    if (!waits) await together(serviceParts, 'leave', left(1) / 4);
    if (services.some(({ listener }) => listener?.connections)) await sleep(Math.min(IN_FLIGHT, total / 10));
    if (assembly.hasSharedStore) {
      const balanced = services.filter((service) => service.listener && /^https?:/.test(service.url ?? ''));
      for (const service of services) service.pipeline.closed = !balanced.includes(service);
      await Promise.all(services.filter(({ pipeline }) => pipeline.closed).map(beginDrain));
      // While its port is open, requests would never stop coming.
      const ends = performance.now() + LINGER;
      const timeLeft = (service: HostedService): number =>
        needed.has(service) ? Math.min(left(1), ends - performance.now()) : left(1);
      await Promise.all(balanced.map((service) => linger(service, () => timeLeft(service))));
    }
  }

  for (const pipeline of pipelines) pipeline.closed = true;
  const idle = (): Promise<unknown> => Promise.all(pipelines.map((pipeline) => pipeline.idle()));
  const draining = together([...serviceParts, ...infrastructure], 'drain', left(1));
  if (!(await within(Math.min(callLimit, left(1)), idle()))) {
    logger.warn('aborting calls that did not finish', {
      calls: pipelines.reduce((sum, { running }) => sum + running, 0),
    });
    await within(left(0.95), Promise.all(services.map((service) => service.beforeAbort())));
    for (const pipeline of pipelines) pipeline.abortAll();
    await within(left(0.9), idle());
  }
  questionsEnd.cancel();
  await Promise.all(services.map(async ({ listener }) => listener?.stopAccepting()));
  await draining;
  await together(serviceParts, 'close', left(0.7));
  await within(left(0.7), Promise.all(services.map(async ({ listener }) => listener?.flush())));
  for (const { listener } of services) listener?.close();

  const rest = [...infrastructure, ...assembly.instances].reverse();
  for (const part of rest) await stop(part, 'close', left(0.3) / (part === rest.at(-1) ? 1 : 2));
  if (serving) logger.info('stopped');
  await logs.close(Math.max(0, left(0.1)));
}

/**
 * A load balancer cannot send a POST elsewhere once it has written it to a connection, so a replica refuses none.
 * It answers one more request on each open connection, and a stream that ends hands its connection back for that.
 */
async function linger(service: HostedService, timeLeft: () => number): Promise<void> {
  const { pipeline, listener } = service;
  let busy = performance.now();
  while (timeLeft() > LINGER_POLL) {
    // Each time, since one of those last requests may open a long-lived stream.
    await beginDrain(service);
    if (pipeline.running > 0) busy = performance.now();
    else if (listener!.connections === 0 || performance.now() - busy > LINGER) break;
    await sleep(LINGER_POLL);
  }
  pipeline.closed = true;
}

/** The final drain waits for the parts, and reports their failures. */
function beginDrain({ parts }: HostedService): Promise<unknown> {
  return Promise.allSettled(parts.map((part) => within(0, runStep(part, 'drain'))));
}
