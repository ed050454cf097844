// The channels of an upstream that has a `target`.
import { AsyncResource } from 'node:async_hooks';
import type { BackendConfig, Report } from '../../../config/config.ts';
import type { Logger } from '../../../log/logger.ts';
import { throttled } from '../../../log/throttle.ts';
import type { ClientParts } from '../../client.ts';
import type { Credentials } from '../../credentials/credentials.ts';
import { isPlainPath, isUrl } from '../../target.ts';
import type { OpenChannel } from '../channel.ts';
import type { HttpSetup } from './http-channel.ts';
import { SseChannel } from './sse.ts';
import { StreamableChannel } from './streamable.ts';

const DEFAULT_PATHS = { streamable: '/mcp', sse: '/sse' };

export function httpOpener(
  config: BackendConfig,
  { selector }: ClientParts,
  credentials: Credentials | undefined,
  logger: Logger,
): OpenChannel {
  const warn = throttled(logger, 'warn', 'a message to or from an upstream was lost');
  const setup: HttpSetup = {
    config,
    selector,
    credentials,
    scope: new AsyncResource('BerthUpstream'),
    warn: (error) => warn({ backend: config.name, error }),
  };
  return (transport, events, owner) => {
    const path = pathOf(config) ?? DEFAULT_PATHS[config.mcp?.transport ?? 'streamable'];
    return new (transport === 'sse' ? SseChannel : StreamableChannel)(setup, path, events, owner);
  };
}

export function checkEndpointPath({ base_path }: BackendConfig, report: Report): void {
  if (base_path !== undefined && !isPlainPath(base_path))
    report(['base_path'], 'it is not a plain path', 'Write it as /mcp, with no host, query or variable.');
}

function pathOf({ base_path, target }: BackendConfig): string | undefined {
  if (base_path !== undefined) return new URL(base_path, 'http://host').pathname;
  return isUrl(target) ? new URL(target!).pathname : undefined;
}
