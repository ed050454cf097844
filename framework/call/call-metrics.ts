import { Code, type RpcError } from '../errors/rpc-error.ts';
import { LabelSet, OTHER } from '../metrics/label-set.ts';
import type { Metrics } from '../metrics/metrics.ts';
import type { CallObserver } from './pipeline.ts';

/** tRPC-Go's form of an outcome: `0`, `trpc_<n>` for a framework code, `<n>` for a business code. */
export function codeLabel(error: RpcError | undefined): string {
  if (error === undefined) return '0';
  return error.type === 'business' ? String(error.code) : `trpc_${error.code}`;
}

const OWN_CODES = new Set<number>(Object.values(Code));

/** `codeLabel`, bounded: a method may take a code from its input, and that must not crowd out tRPC's own. */
export function boundedCodeLabels(): (error: RpcError | undefined) => string {
  const others = new LabelSet(100);
  return (error) =>
    error === undefined || OWN_CODES.has(error.code) ? codeLabel(error) : others.admit(codeLabel(error));
}

/** Records the duration and outcome of each call. */
export function callMetrics(metrics: Metrics): CallObserver {
  const labelOf = boundedCodeLabels();
  const errorTypes = new LabelSet(100);
  return {
    ended(call) {
      const { instruments } = metrics;
      if (instruments === undefined || call.kind === 'long-lived') return;
      // A task's length is no latency: its caller has waited for the handle alone.
      const seconds = (call.waited + (call.detachedAfter ?? call.duration)) / 1000;
      const { service, route, target } = call;
      const code = labelOf(call.error);
      // A stream's length is no latency.
      if (call.stream) return instruments.streams.observe([service, code, route], seconds);
      if (call.kind === 'work') instruments.waits.observe([service], (call.waited + call.delayed) / 1000);
      if (call.protocol !== 'mcp') {
        instruments.calls.observe([service, code, route], seconds);
        return;
      }
      instruments.mcpOperations.observe(
        [
          service,
          route,
          call.errorType === undefined ? '' : errorTypes.admit(call.errorType),
          code,
          call.transport === 'stdio' ? 'pipe' : 'tcp',
          call.client?.revision ?? OTHER,
          route === 'prompts/get' ? (target?.label ?? OTHER) : '',
          route === 'tools/call' ? (target?.label ?? OTHER) : '',
        ],
        seconds,
      );
    },
  };
}
