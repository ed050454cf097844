import { unescape } from 'node:querystring';
import { every } from '../../runtime/timers.ts';
import type { PrometheusConfig } from '../../config/schema/plugins.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import type { Logger } from '../../log/logger.ts';
import { promClient, type Registry } from '../../metrics/prom-client.ts';

const TIMEOUT = 3000;

/** Pushes a registry to a Pushgateway, one push at a time. An outage is logged when it begins and ends. */
export class Pusher {
  readonly #send: () => Promise<unknown>;
  #timer: NodeJS.Timeout | undefined;
  #pending: Promise<void> | undefined;
  #failing = false;

  constructor(
    url: URL,
    private readonly config: PrometheusConfig,
    registry: Registry,
    private readonly logger: Logger,
  ) {
    const inUrl = url.username && unescape(`${url.username}:${url.password}`);
    const options = { auth: config.password ?? inUrl, timeout: TIMEOUT };
    const base = url.origin + url.pathname.replace(/\/+$/, '');
    const gateway = new (promClient().Pushgateway)(base, options, registry);
    this.#send = () => gateway.push({ jobName: config.job! });
  }

  start(): void {
    this.#timer = every(this.config.pushinterval * 1000, () => {
      this.#pending ??= this.#push().finally(() => (this.#pending = undefined));
    });
  }

  /** Pushes once more, so that the last calls are counted however short the process's life was. */
  async close(): Promise<void> {
    if (this.#timer === undefined) return;
    clearInterval(this.#timer);
    await this.#pending;
    await this.#push();
  }

  async #push(): Promise<void> {
    try {
      await this.#send();
      if (this.#failing) this.logger.info('metrics are being pushed again');
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) this.logger.warn('metrics could not be pushed', { reason: messageOf(error) });
      this.#failing = true;
    }
  }
}
