import type { Filter } from '../../call/filter.ts';
import type { ClientCall } from '../../client/client-call.ts';
import { HttpStatusError } from '../../client/http-status-error.ts';
import type { Config } from '../../config/config.ts';
import { filterSeries, shortServiceName } from './filters.ts';
import { LabelSet } from '../../metrics/label-set.ts';
import type { Metrics } from '../../metrics/metrics.ts';

/** The client side of tRPC-Go's `prometheus` filter. */
export function clientMetrics(config: Config, metrics: Metrics): Filter {
  // A method may take the name of an RPC from its input, and a scheme's nodes come and go.
  const methods = new LabelSet(500);
  const nodes = new LabelSet(200);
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
      record ??= filterSeries('ClientFilter', config, metrics);
      const labels = {
        CallerService: shortServiceName(call.service),
        CallerMethod: call.parent?.name ?? '',
        CalleeService: shortServiceName(call.backend.name),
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
