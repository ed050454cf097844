import { defineFilter, type NamedFilter } from '../call/filter.ts';
import type { Config } from '../config/config.ts';
import type { Metrics } from '../metrics/metrics.ts';
import { debugLog, type Show } from './debuglog.ts';
import { prometheusFilter } from './prometheus/filters.ts';
import { recovery } from './recovery.ts';
import { validation } from './validation.ts';

/** The filters that tRPC-Go's files name. */
export function builtInFilters(config: Config, metrics: Metrics, show: Show): NamedFilter[] {
  const debug = config.plugins.tracing?.debuglog;
  const bothSides = (['server', 'client'] as const).flatMap((side) => {
    const detail = debug?.[`${side}_log_type`] ?? debug?.log_type ?? 'json';
    return [
      defineFilter('validation', validation(side, config.plugins.auth?.validation), side),
      defineFilter('debuglog', debugLog(side, detail, show, debug), side),
      defineFilter('simpledebuglog', debugLog(side, 'simple', show), side),
      defineFilter('jsondebuglog', debugLog(side, 'json', show), side),
      defineFilter('pjsondebuglog', debugLog(side, 'prettyjson', show), side),
    ];
  });
  return [
    defineFilter('recovery', recovery),
    defineFilter('prometheus', prometheusFilter(config, metrics)),
    ...bothSides,
  ];
}
