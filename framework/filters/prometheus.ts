import { codeLabel } from '../call/call-metrics.ts';
import type { Call } from '../call/call.ts';
import type { Filter } from '../call/filter.ts';
import type { Config } from '../config/config.ts';
import { RpcError } from '../errors/rpc-error.ts';
import { LabelSet, OTHER } from '../metrics/label-set.ts';
import type { Metrics } from '../metrics/metrics.ts';
import { promClient } from '../metrics/prom-client.ts';

const BUCKETS = [1, 10, 20, 40, 80, 160, 1000, 2000, 3000, Number.MAX_VALUE];
const LABELS = [
  'CallerService',
  'CallerMethod',
  'CalleeService',
  'CalleeMethod',
  'CalleeContainerName',
  'CalleeSetName',
  'RemoteAddr',
  'LocalAddr',
  'Code',
] as const;
/** Callers choose their name and, to a degree, their address. Those of later pairs are counted as `_OTHER`. */
const MAX_CALLERS = 50;

export type FilterLabels = Record<(typeof LABELS)[number], string>;

/** What follows the third dot of a name, or its third part if that is the last. */
export function shortServiceName(name: string): string {
  const parts = name.split('.');
  return parts.slice(parts.length === 3 ? 2 : 3).join('.');
}

/** Records calls under the names of tRPC-Go's filter, `<namespace>_<subsystem>_<side>_requests` and `_time`. */
export function filterSeries(
  side: 'ServerFilter' | 'ClientFilter',
  config: Config,
  metrics: Metrics,
): (
  labels: Omit<FilterLabels, 'Code'>,
  failure: { error: unknown } | undefined,
  milliseconds: number,
) => void {
  const { namespace = 'Development', subsystem = 'trpc' } = config.plugins.metrics?.prometheus ?? {};
  const prefix = [namespace, subsystem, side]
    .filter(Boolean)
    .join('_')
    .replaceAll(/^\d|[^\w:]/g, '_');
  const shared = { labelNames: LABELS, registers: [metrics.registry] };
  const requests = new (promClient().Counter)({ name: `${prefix}_requests`, help: 'Calls.', ...shared });
  const time = new (promClient().Histogram)({
    name: `${prefix}_time`,
    help: 'Milliseconds.',
    buckets: BUCKETS,
    ...shared,
  });
  const codes = new LabelSet(100);
  return (partial, failure, milliseconds) => {
    const Code = !failure
      ? '0'
      : failure.error instanceof RpcError
        ? codes.admit(codeLabel(failure.error))
        : '999';
    const labels = { ...partial, Code };
    requests.inc(labels);
    time.observe(labels, milliseconds);
  };
}

export function prometheusFilter(config: Config, metrics: Metrics): Filter {
  const { container_name, enable_set, full_set_name } = config.global;
  const hosts = new Map(
    config.server.service.map(({ name, address }) => [name, address.replace(/:\d+$/, '')]),
  );
  const callers = new LabelSet(MAX_CALLERS);
  let record: ReturnType<typeof filterSeries> | undefined;

  return (ctx, _, next) => {
    const call = ctx as Call;
    if (call.kind === 'standing') return next();
    const observe = (failure: { error: unknown } | undefined): void => {
      const caller = shortServiceName(
        call.source.callerService?.slice(0, 200) ?? 'trpc.http.upserver.upservice',
      );
      const known = callers.admit(`${caller} ${call.peer}`) !== OTHER;
      record ??= filterSeries('ServerFilter', config, metrics);
      const labels = {
        CallerService: known ? caller : OTHER,
        CallerMethod: '',
        CalleeService: shortServiceName(call.service),
        CalleeMethod: call.name ?? call.route,
        CalleeContainerName: container_name,
        CalleeSetName: enable_set === 'Y' ? full_set_name : '',
        RemoteAddr: known ? call.peer : OTHER,
        LocalAddr: hosts.get(call.service)!,
      };
      record(labels, failure, performance.now() - call.started);
    };
    return next().then(
      (result) => {
        observe(undefined);
        return result;
      },
      (error: unknown) => {
        observe({ error });
        throw error;
      },
    );
  };
}
