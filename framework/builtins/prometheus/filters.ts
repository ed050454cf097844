import { boundedCodeLabels } from '../../call/call-metrics.ts';
import type { Call } from '../../call/call.ts';
import type { Filter } from '../../call/filter.ts';
import type { ClientCall } from '../../client/client-call.ts';
import { HttpStatusError } from '../../client/http-status-error.ts';
import { RpcError } from '../../errors/rpc-error.ts';
import { LabelSet, OTHER } from '../../metrics/label-set.ts';
import { promClient } from '../../metrics/prom-client.ts';
import type { PluginHost } from '../../plugin/plugin.ts';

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
/** Callers choose their name and, to a degree, their address. Beyond these limits both are counted as `_OTHER`. */
const MAX_CALLERS = 20;
const MAX_SERIES_WITH_CALLER = 200;

type FilterLabels = Record<(typeof LABELS)[number], string>;

/** What follows the third dot of a name, or its third part if that is the last. */
function shortServiceName(name: string): string {
  const parts = name.split('.');
  return parts.slice(parts.length === 3 ? 2 : 3).join('.');
}

/** Over tRPC's own protocols it is Go's label, even where that is empty. */
function backendLabel({ name, protocol }: ClientCall['backend']): string {
  if (protocol === 'trpc' || protocol === 'http') return shortServiceName(name);
  return (name.startsWith('trpc.') && shortServiceName(name)) || name;
}

/** Records calls under the names of tRPC-Go's filter, `<namespace>_<subsystem>_<side>_requests` and `_time`. */
function filterSeries(
  side: 'ServerFilter' | 'ClientFilter',
  host: PluginHost,
): (
  labels: Omit<FilterLabels, 'Code'>,
  /** `label` replaces the error's code, as `http_503` does for a backend's bare status. */
  failure: { error: unknown; label?: string } | undefined,
  milliseconds: number,
) => void {
  const { namespace = 'Development', subsystem = 'trpc' } = host.config.plugins.metrics?.prometheus ?? {};
  const prefix = [namespace, subsystem, side]
    .filter(Boolean)
    .join('_')
    .replaceAll(/^\d|[^\w:]/g, '_');
  const shared = { labelNames: LABELS, registers: [host.registry] };
  const requests = new (promClient().Counter)({ name: `${prefix}_requests`, help: 'Calls.', ...shared });
  const time = new (promClient().Histogram)({
    name: `${prefix}_time`,
    help: 'Milliseconds.',
    buckets: BUCKETS,
    ...shared,
  });
  const labelOf = boundedCodeLabels();
  const given = new LabelSet(100);
  const callers = new LabelSet(MAX_CALLERS);
  const combinations = new Set<string>();
  return (partial, failure, milliseconds) => {
    const labels = { ...partial, Code: '0' };
    if (failure?.label !== undefined) labels.Code = given.admit(failure.label);
    else if (failure) labels.Code = failure.error instanceof RpcError ? labelOf(failure.error) : '999';
    if (side === 'ServerFilter') {
      const caller = `${labels.CallerService} ${labels.RemoteAddr}`;
      const whole = `${caller} ${labels.CalleeService} ${labels.CalleeMethod} ${labels.Code}`;
      if (combinations.size < MAX_SERIES_WITH_CALLER && callers.admit(caller) !== OTHER)
        combinations.add(whole);
      if (!combinations.has(whole)) labels.CallerService = labels.RemoteAddr = OTHER;
    }
    requests.inc(labels);
    time.observe(labels, milliseconds);
  };
}

/** The server side of tRPC-Go's `prometheus` filter. */
export function serverMetrics(host: PluginHost): Filter {
  const { config } = host;
  const { container_name, enable_set, full_set_name } = config.global;
  const hosts = new Map(
    config.server.service.map(({ name, address }) => [name, address.replace(/:\d+$/, '')]),
  );
  let record: ReturnType<typeof filterSeries> | undefined;

  return (ctx, _, next) => {
    const call = ctx as Call;
    if (call.kind === 'long-lived') return next();
    const observe = (failure: { error: unknown } | undefined): void => {
      const caller = shortServiceName(
        call.incoming.callerService?.slice(0, 200) ?? 'trpc.http.upserver.upservice',
      );
      record ??= filterSeries('ServerFilter', host);
      const labels = {
        CallerService: caller,
        CallerMethod: '',
        CalleeService: shortServiceName(call.service),
        CalleeMethod: call.target?.label ?? call.route,
        CalleeContainerName: container_name,
        CalleeSetName: enable_set === 'Y' ? full_set_name : '',
        RemoteAddr: call.peer,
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

/** The client side of tRPC-Go's `prometheus` filter. */
export function clientMetrics(host: PluginHost): Filter {
  const { config } = host;
  // A method may take the name of an RPC from its input, and a scheme's nodes come and go.
  const methods = new LabelSet(500);
  const nodes = new LabelSet(200);
  // Reloads may bring backends of ever new names.
  const backends = new LabelSet(config.client.service.length + 200);
  let record: ReturnType<typeof filterSeries> | undefined;

  return async (ctx, _, next) => {
    const call = ctx as ClientCall;
    const started = performance.now();
    let failure: { error: unknown; label?: string } | undefined;
    try {
      return await next();
    } catch (error) {
      failure = { error, label: error instanceof HttpStatusError ? `http_${error.code}` : undefined };
      throw error;
    } finally {
      record ??= filterSeries('ClientFilter', host);
      const labels = {
        CallerService: shortServiceName(call.service),
        CallerMethod: (call.parent as Call | undefined)?.target?.label ?? call.parent?.name ?? '',
        CalleeService: backends.admit(backendLabel(call.backend)),
        CalleeMethod: methods.admit(call.name),
        CalleeContainerName: '',
        CalleeSetName: '',
        RemoteAddr: nodes.admit(call.peer.replace(/:\d+$/, '')),
        LocalAddr: config.global.local_ip ?? '',
      };
      record(labels, failure, performance.now() - started);
    }
  };
}
