import { debugLogPlugin, validationPlugin } from './filter-settings.ts';
import { prometheusPlugin } from './prometheus.ts';
import { redisPlugin } from './redis.ts';

export const BUILT_IN_PLUGINS = [prometheusPlugin, redisPlugin, debugLogPlugin, validationPlugin];
