import { AsyncResource } from 'node:async_hooks';
import type { BackendConfig, Report } from '../../../config/config.ts';
import type { Logger } from '../../../log/logger.ts';
import type { OpenChannel } from '../channel.ts';
import { ChildChannel } from './child-channel.ts';
import { checkProgram, programOf } from './program.ts';
import { ChildSecrets } from './secrets.ts';

/** Reports the mistakes in `command`, `env` and `cwd`, and starts nothing. Each channel is a child of its own. */
export function childOpener(
  config: BackendConfig,
  { directory, logger, report }: { directory: string; logger: Logger; report: Report },
): OpenChannel {
  const program = programOf(config, directory);
  checkProgram(config, program, report);
  // A child outlives the call that needed it, and its pipes keep the async context in which they were made.
  const scope = new AsyncResource('BerthChild');
  const { name, max_body_size: maxLine } = config;
  const setup = { name, maxLine, program, secrets: new ChildSecrets(config), logger, scope };
  return (_transport, events, owner) =>
    scope.runInAsyncScope(() => new ChildChannel(setup, events, owner?.caller?.id));
}
