import type { KeyPath } from '../config/config.ts';
import { StartupError } from '../errors/startup-error.ts';
import type { PluginHost } from '../plugin/plugin.ts';

/** Reads `host:port` or a URL from the file. The error does not repeat the value, which may hold a password. */
export function httpUrl(address: string, host: PluginHost, key: KeyPath): URL {
  const text = address.includes('://') ? address : `http://${address}`;
  if (/^https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text);
  throw new StartupError([
    host.problem(key, 'this is not an HTTP address', 'Write host:port, or a URL with http:// or https://.'),
  ]);
}
