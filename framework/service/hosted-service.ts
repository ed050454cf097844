import type { IncomingMessage } from 'node:http';
import type { TlsOptions } from 'node:tls';
import { Authenticator } from '../auth/authenticator.ts';
import { AuthError } from '../auth/refusal.ts';
import { Calls, type CallObserver } from '../call/pipeline.ts';
import type { Caller } from '../call/context.ts';
import type { Filter } from '../call/filter.ts';
import type { ConfigFile, KeyPath, ServiceConfig } from '../config/config.ts';
import type { Problem } from '../errors/startup-error.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { AccessLog } from '../log/access-log.ts';
import type { Logger } from '../log/logger.ts';
import type { Logs } from '../log/logs.ts';
import { LabelSet } from '../metrics/label-set.ts';
import type { Metrics, Rejection } from '../metrics/metrics.ts';
import type { Store } from '../store/store.ts';
import type { ChangeFeed } from '../method/changes.ts';
import type { Injector, Scope } from '../sources/classes/injector.ts';
import { MethodTable } from '../method/method-set.ts';

/** What the services of one server share. */
export interface Shared {
  readonly file: ConfigFile;
  readonly logs: Logs;
  readonly metrics: Metrics;
  readonly store: Store;
  readonly changes: ChangeFeed;
  readonly injector: Injector;
  readonly observers: CallObserver[];
  readonly filters: Record<'server' | 'client', Map<string, Filter>>;
  /** Mistakes and warnings found so far. */
  readonly problems: Problem[];
  readonly overStdio: boolean;
  nextRequestId(): string;
}

/** The steps of a server's life, for whatever serves a service's calls. */
export interface Stages {
  /** The methods are known. Report mistakes here: `berth check` goes no further. */
  prepare?(): void | Promise<void>;
  /** The classes are running, and the service is about to listen. */
  start?(): void | Promise<void>;
  /** The server is going to stop, and keeps serving for now: steer clients away. */
  leave?(): void;
  /** Take no more work, and end standing streams. Running calls go on. */
  drain?(): void | Promise<void>;
  /** The calls have been answered. Close connections and release the rest. */
  close?(): void | Promise<void>;
}

/** One entry of `server.service`, at run time. It knows no wire format. */
export class HostedService {
  readonly name: string;
  readonly logger: Logger;
  readonly accessLog: AccessLog;
  readonly calls: Calls;
  readonly methods: MethodTable;
  readonly auth: Authenticator | undefined;
  readonly scope: Scope;
  readonly stages: Stages[] = [];
  /** Bounds the method names of users' protocols as a metric's label. */
  readonly routes = new LabelSet(200);
  /** The key that injection mistakes are reported at. */
  scopeKey: KeyPath = [];
  tls: TlsOptions | undefined;
  /** Where it listens, once it does. */
  url: string | undefined;
  /** Where an OAuth client finds the protected-resource metadata, if the service publishes any. */
  metadataUrl: ((req: IncomingMessage) => string) | undefined;
  bytesReceived = 0;
  bytesSent = 0;

  constructor(
    readonly config: ServiceConfig,
    private readonly index: number,
    readonly shared: Shared,
  ) {
    const service = (this.name = config.name);
    this.logger = shared.logs.logger().child({ service });
    this.accessLog = new AccessLog(shared.logs, service, config.access_log);
    this.calls = new Calls(config, this.logger, shared.metrics, shared.observers);
    this.methods = new MethodTable(this);
    this.auth =
      config.auth && !shared.overStdio
        ? new Authenticator(config.auth, config.mcp?.public_url, this.logger)
        : undefined;
    this.scope = shared.injector.scope(config.settings, (message, fix, path) =>
      this.report(path ? ['settings', ...path] : this.scopeKey, message, fix),
    );
    shared.metrics.sample('berth_received_bytes_total', { service }, () => this.bytesReceived);
    shared.metrics.sample('berth_sent_bytes_total', { service }, () => this.bytesSent);
  }

  get metrics(): Metrics {
    return this.shared.metrics;
  }
  get store(): Store {
    return this.shared.store;
  }
  get changes(): ChangeFeed {
    return this.shared.changes;
  }
  get injector(): Injector {
    return this.shared.injector;
  }
  get overStdio(): boolean {
    return this.shared.overStdio;
  }

  /** Records a mistake at `key`, which is below this service in the file. */
  report(key: KeyPath, message: string, fix: string, severity?: Problem['severity']): void {
    this.shared.problems.push(
      this.shared.file.problem(['server', 'service', this.index, ...key], message, fix, severity),
    );
  }

  rejected(reason: Rejection): void {
    this.metrics.rejected(this.name, reason);
  }

  /** The filter of that name, or none after reporting it. */
  resolveFilter(name: string, key: KeyPath): Filter[] {
    const known = this.shared.filters.server;
    const filter = known.get(name);
    if (filter) return [filter];
    this.report(
      key,
      `unknown filter "${name}"`,
      `${chooseFrom(name, known.keys())} Or export it from a file in server.modules.`,
    );
    return [];
  }

  /** The caller behind an `Authorization` value. Undefined where the service has no `auth`. */
  async authenticate(authorization: string | undefined): Promise<Caller | undefined> {
    try {
      return await this.auth?.authenticate(authorization);
    } catch (error) {
      if (error instanceof AuthError) this.rejected(error.status === 403 ? 'scope' : 'unauthenticated');
      throw error;
    }
  }
}
