import type { DebugLogConfig, ValidationConfig } from '../config/schema/plugins.ts';
import { builtInPlugin } from '../plugin/host.ts';

// These two sections of tRPC-Go's file hold the settings of a filter, which reads them for itself.
export const debugLogPlugin = builtInPlugin<DebugLogConfig>({
  type: 'tracing',
  name: 'debuglog',
  setup: () => undefined,
});
export const validationPlugin = builtInPlugin<ValidationConfig>({
  type: 'auth',
  name: 'validation',
  setup: () => undefined,
});
