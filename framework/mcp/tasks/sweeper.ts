// Finds the tasks that no replica holds, and runs each again or fails it.
import { AsyncResource } from 'node:async_hooks';
import { LRUCache } from 'lru-cache';
import { Code, type RpcError } from '../../errors/rpc-error.ts';
import { throttled } from '../../log/throttle.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { keepListening } from '../../store/keep-listening.ts';
import type { Unsubscribe } from '../../store/store.ts';
import type { TakenOver } from './holder.ts';
import { HeldLease, isOutage, pause, spanOf } from './lease.ts';
import type { Lapsed } from './records.ts';
import { restart } from './restart.ts';
import type { Task } from './task.ts';
import type { Tasks } from './tasks.ts';

const USUAL_INTERVAL = 1000;
/** A sweep reads each task that it passes over, so the next comes this much later for each. */
const INTERVAL_PER_TASK = 5;
const MAX_QUEUED = 1000;
const BATCH = 50;
/** On a busy replica each round trip to the store waits for the event loop, so several are made together. */
const AT_ONCE = 5;
/** During a deploy, a replica that lacks a task's tool leaves it to the others for this many times `lease`. */
const LEASES_TO_WAIT = 4;

const STOPPED = 'The replica that ran the task stopped';
const PARTLY = 'Part of its work may have been done.';

export class Sweeper {
  /** Since when this replica has kept finding each of these tasks without having its tool. */
  readonly #lacking = new LRUCache<string, number>({ maxSize: 10_000, sizeCalculation: () => 1 });
  readonly #channel: string;
  readonly #failed: (error: unknown) => void;
  /** Those that the last sweep had no room for, the earliest first. */
  #queue: Lapsed[] = [];
  #passedOver = 0;
  #filling: Promise<unknown> | undefined;
  /** The async context in which it started, which restarted calls inherit. */
  #scope: AsyncResource | undefined;
  #listening: Promise<Unsubscribe> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sweeping: Promise<void> | undefined;
  #isWoken = false;
  #isStopped = false;
  /** When the store last answered, and until when silent replicas are given the benefit of the doubt. */
  #heardAt = -Infinity;
  #patientUntil = 0;

  constructor(private readonly tasks: Tasks) {
    this.#channel = `task-sweep:${tasks.service.name}`;
    const log = throttled(tasks.service.logger, 'error', 'lapsed tasks could not be swept');
    this.#failed = (error) => (isOutage(error) ? undefined : log({ error }));
  }

  start(): void {
    if (this.#listening || this.#isStopped) return;
    const wake = (this.#scope = new AsyncResource('BerthSweeper')).bind(() => this.#wake());
    const { store } = this.tasks.service;
    this.#listening = keepListening((gap) => store.subscribe(this.#channel, { message: wake, gap }), wake);
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    void this.#listening?.then((unsubscribe) => unsubscribe());
  }

  async idle(): Promise<void> {
    await Promise.all([this.#sweeping, this.#filling]);
  }

  /** Gives a place that has come free to a task that waits. By the next sweep, a new task would have it. */
  fillRoom(): void {
    const at = this.#isStopped ? -1 : this.#queue.findIndex((lapsed) => this.#verdict(lapsed) === 'restart');
    if (at < 0) return;
    const taking = this.#scope!.runInAsyncScope(() => this.#takeOver(this.#queue.splice(at, 1)[0]!));
    this.#filling = Promise.all([this.#filling, taking.catch(this.#failed)]).then(() => undefined);
  }

  /** A message that is lost costs time alone, since every replica also sweeps by the clock. */
  wakeAll(): void {
    this.tasks.service.store.publish(this.#channel, '{"v":1}').catch(() => undefined);
  }

  #wake(byClock = false): void {
    this.#isWoken = this.#sweeping !== undefined;
    if (this.#isStopped || this.#isWoken) return;
    clearTimeout(this.#timer);
    this.#sweeping = this.#sweep(byClock)
      .catch(this.#failed)
      .then(() => {
        this.#sweeping = undefined;
        if (this.#isStopped) return;
        const wanted = Math.max(USUAL_INTERVAL, this.#passedOver * INTERVAL_PER_TASK);
        const interval = Math.min(wanted, this.tasks.config.lease / 4);
        const isWoken = this.#isWoken;
        this.#timer = setTimeout(() => this.#wake(!isWoken), isWoken ? 0 : interval).unref();
      });
  }

  async #sweep(byClock: boolean): Promise<void> {
    const { tasks } = this;
    // The reload that would have turned tasks on was refused.
    if (tasks.endpoint.tasks === undefined) return;
    const queue: Lapsed[] = [];
    this.#passedOver = 0;
    const found = await tasks.records.lapsed(BATCH, (lapsed) => {
      this.#heard();
      const verdict = this.#verdict(lapsed);
      if (verdict !== 'later' && verdict !== 'full') return true;
      if (verdict === 'full' && queue.length < MAX_QUEUED) queue.push(lapsed);
      this.#passedOver++;
      return false;
    });
    this.#heard();
    this.#queue = queue;
    // Replicas that go through the tasks at once, each in its own order, get about as many each.
    if (byClock && found.length > 1) this.wakeAll();
    if (found.length === BATCH) this.#isWoken = true;
    const lanes = await Promise.allSettled(Array.from({ length: AT_ONCE }, () => this.#workOff(found)));
    for (const lane of lanes) if (lane.status === 'rejected') throw lane.reason;
  }

  async #workOff(found: Lapsed[]): Promise<void> {
    while (found.length > 0 && !this.#isStopped) {
      const [lapsed] = found.splice(Math.floor(Math.random() * found.length), 1) as [Lapsed];
      const verdict = this.#verdict(lapsed);
      if (verdict === 'full') this.#queue.push(lapsed);
      if (verdict === 'later' || verdict === 'full') continue;
      await (verdict === 'restart' ? this.#takeOver(lapsed) : this.#fail(lapsed, verdict.failure));
      this.#heard();
    }
  }

  /**
   * After an outage, leases have lapsed whose holders live. They get the time of a lease to renew. A replica that has
   * been stalled, or has just started, cannot tell whether there was one.
   */
  #heard(): void {
    const [now, { lease }] = [performance.now(), this.tasks.config];
    if (now - this.#heardAt > lease) this.#patientUntil = now + lease;
    this.#heardAt = now;
  }

  #verdict(lapsed: Lapsed): 'restart' | 'full' | 'later' | { failure: string } {
    const { task, released, crashes, attempt } = lapsed;
    const { tasks } = this;
    const { service, config } = tasks;
    if (tasks.held.has(task.id) || (!released && performance.now() < this.#patientUntil)) return 'later';
    if (lapsed.committing)
      return { failure: `${STOPPED} during its commit. Its work may have been committed.` };
    if (!lapsed.restartable) return { failure: `${STOPPED} before it finished. ${PARTLY}` };
    if (!released && crashes >= config.max_attempts)
      return {
        failure: `${STOPPED}, and it has no more attempts (max_attempts is ${config.max_attempts}). ${PARTLY}`,
      };

    const tool = service.generation.methods.findRpc(task.tool);
    // Whether the caller has such a tool of its own shows once the call has begun.
    const mayHaveIt = tool ? tool.rules.task?.restart : tasks.endpoint.catalog.toolSources !== undefined;
    if (mayHaveIt) return this.#hasRoom(task, tool) ? 'restart' : 'full';
    if (this.#waitsForOthers(`${task.id} ${attempt}`)) return 'later';
    return { failure: `${STOPPED}, and ${task.tool} can no longer be run again. ${PARTLY}` };
  }

  #hasRoom({ owner }: Task, tool: ServedMethod | undefined): boolean {
    const { pipeline, config, concurrency } = this.tasks.service;
    const isBusy =
      tool && (concurrency.get(tool.rpcName) ?? 0) >= (tool.rules.policy?.max_concurrent ?? Infinity);
    return !isBusy && pipeline.admitted < config.max_calls && this.tasks.limitFor(owner) === undefined;
  }

  /** A task that another replica has run meanwhile gets the whole wait again. */
  #waitsForOthers(key: string): boolean {
    const since = this.#lacking.get(key) ?? performance.now();
    const ttl = LEASES_TO_WAIT * this.tasks.config.lease;
    this.#lacking.set(key, since, { ttl });
    return performance.now() - since < ttl;
  }

  async #fail(lapsed: Lapsed, message: string): Promise<void> {
    const { tasks } = this;
    const { task, attempt } = lapsed;
    if (!(await tasks.records.holder(task.id).abandon(lapsed, { code: -32603, message }))) return;
    tasks.countEnd(task, 'interrupted');
    tasks.log('error', 'a task failed, since its replica stopped', task, { attempt, reason: message });
  }

  async #takeOver(lapsed: Lapsed): Promise<void> {
    const { tasks } = this;
    const { task, released } = lapsed;
    const holder = tasks.records.holder(task.id);
    const terms = { at: performance.now(), lease: tasks.config.lease };
    const vacate = tasks.occupy(task.owner);
    let taken: TakenOver | undefined;
    // A try that failed may have taken the lease, whose lapse would then cost the task an attempt.
    for (; ; await pause()) {
      try {
        taken = await holder.takeOver(lapsed, spanOf(terms.lease));
        break;
      } catch (error) {
        if (isOutage(error) && performance.now() < terms.at + terms.lease) continue;
        vacate();
        throw error;
      }
    }
    if (taken === undefined) return vacate();
    const { attempt } = taken;
    const lease = tasks.hold(new HeldLease(tasks, holder, taken.task, attempt, true, terms), vacate);
    if (this.#isStopped) return lease.stop();

    const labels = {
      service: tasks.service.name,
      tool: tasks.labelOf(task),
      reason: released ? 'handover' : 'lapse',
    };
    tasks.service.app.metrics.instruments?.taskRestarts.inc(labels);
    restart(tasks.endpoint, taken, lease, (error) => this.#postpone(lease, error));
    const fields = { attempt, request_id: lease.call?.requestId };
    if (released) tasks.log('info', 'a task that was handed over runs again', task, fields);
    else tasks.log('warn', 'a task runs again, since its replica fell silent', task, fields);
  }

  /** A restart has no client that could retry. */
  #postpone(lease: HeldLease, error: RpcError): boolean {
    const { service, config } = this.tasks;
    const { task } = lease;
    const isLacking = error.code === Code.NoMethod && !service.generation.methods.declares(task.tool);
    const mayPass =
      error.retryAfter !== undefined || error.code === Code.Overload || error.code === Code.RateLimited;
    if (!mayPass && !(isLacking && this.#waitsForOthers(task.id))) return false;
    lease.release(error, Math.max(error.retryAfter ?? 0, config.lease / 4));
    return true;
  }
}
