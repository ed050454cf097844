import { hostname } from 'node:os';
import type { ServedMethod } from '../../method/served-method.ts';
import type { Health } from '../health.ts';
import type { AdminHost } from '../host.ts';
import { MAX_NAME, MAX_TEXT } from '../traffic/recent-calls.ts';
import type { Series, Span } from '../traffic/series.ts';
import type { Traffic } from '../traffic/traffic.ts';
import { Period } from './charts.ts';
import { Scrubber } from './scrubber.ts';
import { describeServices } from './services.ts';

/** Everything on the page but the recent calls. */
export class Overview {
  readonly #version: string;

  constructor(
    private readonly host: AdminHost,
    private readonly health: Health,
    private readonly traffic: Traffic,
  ) {
    this.#version = host.version();
    // Before any call, so that the page lists them in the order of their declaration.
    this.#declared();
  }

  /** The charts are those of the series `chosen`, or of all. */
  async read(span: Span, chosen: number | undefined): Promise<object> {
    const { host, health, traffic } = this;
    const [checks, services] = await Promise.all([health.runAll(), describeServices(host)]);
    const { server, plugins } = host.app.file.config;
    const period = new Period(span, traffic.since);
    const scrubber = new Scrubber(host);
    const declared = this.#declared();
    const now = performance.now();
    return {
      name: [server.app, server.server].filter(Boolean).join('.'),
      host: hostname(),
      version: this.#version,
      uptime: now - traffic.since,
      phase: health.phase,
      ready: health.readyWith(checks),
      store: Object.keys(plugins.store ?? {})[0] ?? 'memory',
      checks: checks.map((check) => ({ ...check, reason: scrubber.text(check.reason, MAX_TEXT) })),
      services,
      methods: traffic.series
        .map((series) => ({
          id: series.id,
          service: series.service,
          kind: series.kind,
          name: scrubber.text(series.name, MAX_NAME),
          enabled: declared.get(series)?.enabled,
          ...period.figures(series),
        }))
        // A method that its source has removed stays for as long as it has calls to show.
        .filter(({ kind, enabled, calls }) => kind === 'route' || enabled !== undefined || calls > 0),
      chart: period.chart(traffic.series.filter(({ id }) => (chosen ?? id) === id)),
      clients: traffic.clients.seen.map(({ name, version, lastSeen, ...rest }) => ({
        ...rest,
        name: scrubber.text(name, MAX_NAME),
        version: scrubber.text(version, MAX_NAME),
        idle: now - lastSeen,
      })),
    };
  }

  /** How the method of that series is declared. */
  declaration(id: number): object | undefined {
    const series = this.traffic.series[id];
    const method = series && this.#declared().get(series);
    if (!series || !method) return undefined;
    const { name, kind, rules, definition } = method;
    return {
      name,
      kind,
      service: series.service,
      origin: definition.origin,
      description: definition.description,
      uri: 'uri' in definition ? definition.uri : undefined,
      scopes: rules.scopes,
      policy: rules.policy,
      input: rules.input?.json,
      output: rules.output?.json,
    };
  }

  /** The methods that are served now, by their series. */
  #declared(): Map<Series, ServedMethod> {
    const declared = new Map<Series, ServedMethod>();
    for (const { name, generation } of this.host.services) {
      for (const method of generation.methods.all)
        if (method.rules.labelled)
          declared.set(this.traffic.seriesOf(name, method.kind, method.name), method);
    }
    return declared;
  }
}
