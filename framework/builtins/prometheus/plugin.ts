import { createServer, type ServerResponse } from 'node:http';
import type { PrometheusConfig } from '../../config/schema/plugins.ts';
import { messageOf } from '../../errors/rpc-error.ts';
import { StartupError } from '../../errors/startup-error.ts';
import type { Registry } from '../../metrics/prom-client.ts';
import { BindError, Listener } from '../../transport/listener.ts';
import { pathOf } from '../../transport/http/web-server.ts';
import { builtInPlugin } from '../../plugin/host.ts';
import { httpUrl } from '../http-url.ts';
import { Pusher } from './pushgateway.ts';

const KEY = ['plugins', 'metrics', 'prometheus'];

/** `plugins.metrics.prometheus`: a listener of its own for scrapes, and optionally a push to a Pushgateway. */
export const prometheusPlugin = builtInPlugin<PrometheusConfig>({
  type: 'metrics',
  name: 'prometheus',
  setup(config, host) {
    const { file } = host.shared;
    if (config.enablepush && (!config.gateway || !config.job)) {
      throw new StartupError([
        file.problem([...KEY, 'enablepush'], 'pushing needs a gateway and a job', 'Set both keys.'),
      ]);
    }
    if (!host.mayListen && !config.enablepush) return;
    const { registry, logger } = host;
    const path = config.path.startsWith('/') ? config.path : `/${config.path}`;
    const listener = new Listener(
      createServer((req, res) => {
        if (pathOf(req.url!) === path) void sendMetrics(registry, res);
        else res.writeHead(404, { 'content-type': 'text/plain' }).end(`The metrics are at ${path}\n`);
      }),
    );
    const pusher = config.enablepush
      ? new Pusher(httpUrl(config.gateway!, file, [...KEY, 'gateway']), config, registry, logger)
      : undefined;
    return {
      async start() {
        pusher?.start();
        if (!host.mayListen) return;
        try {
          const onError = (error: Error): void => logger.error('the metrics listener failed', { error });
          host.announce(
            'metrics',
            `http://${await listener.bind({ host: config.ip, port: config.port }, onError)}${path}`,
          );
        } catch (error) {
          if (!(error instanceof BindError)) throw error;
          throw new StartupError([file.problem([...KEY, error.key], error.message, error.fix)]);
        }
      },
      close() {
        listener.close();
        return pusher?.close();
      },
    };
  },
});

export async function sendMetrics(registry: Registry, res: ServerResponse): Promise<void> {
  try {
    const text = await registry.metrics();
    res.writeHead(200, { 'content-type': registry.contentType }).end(text);
  } catch (error) {
    res
      .writeHead(500, { 'content-type': 'text/plain' })
      .end(`A metric could not be collected: ${messageOf(error)}\n`);
  }
}
