import type { RunningCall } from '../../call/call.ts';
import type { IncomingRequest } from '../../call/request.ts';
import { tasksSchema, type TasksConfig } from '../../config/schema/tasks.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import type { Ending } from '../../log/access-log.ts';
import type { LogFields } from '../../log/logger.ts';
import { OTHER } from '../../metrics/label-set.ts';
import { endOfTurn } from '../../runtime/timers.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { MemoryStore } from '../../store/memory-store.ts';
import { unavailable } from '../../store/store.ts';
import type { Endpoint } from '../endpoint.ts';
import type { Full, TaskHolder } from './holder.ts';
import { HeldLease, isOutage, pause, settled, spanOf } from './lease.ts';
import { Oversight } from './oversight.ts';
import { TaskRecords } from './records.ts';
import { Sweeper } from './sweeper.ts';
import { planOf } from './task-operation.ts';
import type { Lease, NewTask, Task } from './task.ts';
import { TaskWire } from './wire/wire.ts';

const DEFAULTS = tasksSchema.parse({});
const FETCH_POLL = 25;
/** The seconds after which a refused caller should try again. Records make room at their `ttl` alone. */
const RETRY = { running: 5, kept: 60 };

type Limit = Full | 'max_running' | 'max_running_per_caller';

/** An endpoint's tasks: which of them run on this replica, and what becomes of them when it stops. */
export class Tasks {
  readonly wire: TaskWire;
  readonly planOf = planOf;
  readonly service: HostedService;
  readonly records: TaskRecords;
  /** Whether other replicas see these tasks. Those of a stdio server are its one client's, whatever the store. */
  readonly isShared: boolean;
  readonly oversight: Oversight;
  readonly held = new Map<string, HeldLease>();

  readonly #sweeper: Sweeper | undefined;
  readonly #runningOf = new Map<string, number>();
  #running = 0;
  #phase: 'serving' | 'draining' | 'stopped' = 'serving';
  #closesAt = Infinity;

  constructor(readonly endpoint: Endpoint) {
    const { name, app, store } = (this.service = endpoint.service);
    this.wire = new TaskWire(endpoint);
    this.isShared = app.hasSharedStore && !app.overStdio;
    this.records = new TaskRecords(
      app.hasSharedStore && app.overStdio ? new MemoryStore() : store,
      name,
      () => this.config.max_bytes,
    );
    this.#sweeper = this.isShared ? new Sweeper(this) : undefined;
    this.oversight = new Oversight(this);
    const usage = (): ReturnType<TaskRecords['usage']> => this.records.usage();
    app.metrics.sample('berth_mcp_running_tasks', { service: name }, () => this.#running);
    app.metrics.sample('berth_mcp_kept_tasks', { service: name }, async () => (await usage()).records);
    app.metrics.sample('berth_mcp_kept_task_bytes', { service: name }, async () => (await usage()).bytes);
  }

  /** The current section, for what belongs to no request. */
  get config(): TasksConfig {
    return this.configOf(this.service.generation);
  }

  configOf(generation: IncomingRequest['generation']): TasksConfig {
    return generation.config.mcp?.tasks ?? DEFAULTS;
  }

  /** Whether the server has stopped waiting for the store. */
  get hasClosed(): boolean {
    return performance.now() > this.#closesAt;
  }

  /** Makes the record of a task that `call` runs. It throws a refusal, with a time to retry, if there is no room. */
  async begin(task: NewTask, call: RunningCall): Promise<Lease> {
    const { service } = this;
    const config = this.configOf(call.incoming.generation);
    if (this.#phase === 'stopped') throw service.pipeline.refuseWhileClosing();
    const limit = this.limitFor(task.owner);
    // In an outage, the tasks that could not be made or ended take up the room.
    if (limit) throw service.store.healthy ? this.#refuse(limit, call) : unavailable();
    const restart = this.isShared ? task.restart : undefined;
    const holder = this.records.holder(task.id);
    const vacate = this.occupy(task.owner);
    const taken = { at: performance.now(), lease: config.lease };
    let created: Task | Full;
    try {
      created = await holder.create({ ...task, restart }, { ...config, lease: spanOf(config.lease) });
    } catch (error) {
      if (isOutage(error)) void this.#disown(holder, task.ttl).then(vacate);
      else vacate();
      throw error;
    }
    if (typeof created === 'string') {
      vacate();
      throw this.#refuse(created, call);
    }
    const lease = new HeldLease(this, holder, created, 1, restart !== undefined, taken);
    lease.call = call;
    return this.hold(lease, vacate);
  }

  /** The limit that one more running task of `owner` would pass. Half of `max_calls` is left to the calls that poll. */
  limitFor(owner: string): Limit | undefined {
    const { max_running, max_running_per_caller } = this.config;
    if (this.#running >= Math.min(max_running, this.service.config.max_calls / 2)) return 'max_running';
    const isOver = owner !== '' && (this.#runningOf.get(owner) ?? 0) >= max_running_per_caller;
    return isOver ? 'max_running_per_caller' : undefined;
  }

  /** Counts a running task until the returned function is called. */
  occupy(owner: string): () => void {
    const count = (change: 1 | -1): void => {
      this.#running += change;
      const own = (this.#runningOf.get(owner) ?? 0) + change;
      if (own > 0) this.#runningOf.set(owner, own);
      else this.#runningOf.delete(owner);
    };
    count(1);
    return () => {
      count(-1);
      this.#sweeper?.fillRoom();
    };
  }

  hold(lease: HeldLease, vacate: () => void): HeldLease {
    const { id } = lease.task;
    this.held.set(id, lease);
    void lease.done.then(async () => {
      if (this.held.get(id) === lease) this.held.delete(id);
      // A method that ignores its signal still counts, or cancelling would be a way around the limits.
      const { aborted, work } = lease.call ?? {};
      if (aborted) await settled(work);
      vacate();
    });
    // Its handle is sent first.
    if (this.#phase !== 'serving')
      setImmediate(() => (this.#phase === 'stopped' ? lease.stop() : void lease.handOver()));
    return lease;
  }

  wakeOthers(): void {
    this.#sweeper?.wakeAll();
  }

  /** The memory store goes with its server, so one that is stopping gives a client two polls to fetch an outcome. */
  async timeToFetch(): Promise<void> {
    if (this.isShared || this.service.app.overStdio) return;
    const until = performance.now() + 2 * this.config.poll_interval;
    while (this.#phase === 'draining' && performance.now() < until) await pause(FETCH_POLL);
  }

  labelOf({ tool }: Task, call?: RunningCall): string {
    return (call?.target ?? this.service.generation.methods.findRpc(tool))?.label ?? OTHER;
  }

  countEnd(task: Task, status: Ending, call?: RunningCall): void {
    const { name, app } = this.service;
    const seconds = Math.max(0, Date.now() - task.createdAt) / 1000;
    app.metrics.instruments?.tasks.observe([name, status, this.labelOf(task, call)], seconds);
  }

  log(level: 'info' | 'warn' | 'error', message: string, { id, tool }: Task, fields?: LogFields): void {
    this.service.logger[level](message, { task_id: id, name: tool, ...fields });
  }

  /** Call it in the async context in which the server started, which restarted calls inherit. */
  serving(): void {
    this.#sweeper?.start();
    this.oversight.start();
  }

  leave(): void {
    this.#sweeper?.stop();
  }

  drain(): void {
    this.leave();
    if (this.#phase !== 'serving') return;
    this.#phase = 'draining';
    for (const lease of this.held.values()) void lease.handOver();
  }

  /** The drain's time is up. Resolves once the ends are stored, and whoever waits here has been told. */
  async stop(): Promise<void> {
    this.#phase = 'stopped';
    const leases = [...this.held.values()];
    for (const lease of leases) lease.stop();
    await Promise.all(leases.map(({ done }) => done));
    await endOfTurn();
  }

  async close(): Promise<void> {
    this.#closesAt = performance.now() + this.service.app.file.config.server.max_close_wait_time;
    this.leave();
    this.oversight.stop();
    await this.#sweeper?.idle();
    await this.stop();
  }

  #refuse(limit: Limit, call: RunningCall): RpcError {
    this.service.metrics.rejected(`tasks_${limit}`, call.target?.label);
    const state = limit.startsWith('max_running') ? 'running' : 'kept';
    const whose = limit.endsWith('per_caller') ? 'of your tasks' : 'tasks';
    const key = limit === 'max_bytes_per_caller' ? 'half of max_bytes' : limit;
    return frameworkError(
      Code.Overload,
      `Too many ${whose} are ${state} (${key}). Retry in ${RETRY[state]} s.`,
      {
        status: 429,
        retryAfter: RETRY[state] * 1000,
      },
    );
  }

  /** The record may have been made although its caller was told to retry, and must then never run. */
  async #disown(holder: TaskHolder, ttl: number): Promise<void> {
    const error = { code: -32603, message: 'The task was not started, since the store was unavailable.' };
    for (const until = Date.now() + ttl; !this.hasClosed && Date.now() < until; await pause()) {
      try {
        await holder.finish({ error });
        return;
      } catch {
        // The store is still away.
      }
    }
  }
}
