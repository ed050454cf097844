import type { HostedService } from '../../service/hosted-service.ts';
import type { Exchange } from '../../transport/http/exchange.ts';
import { WebServer } from '../../transport/http/web-server.ts';

/** `protocol: http`. */
export class HttpServer extends WebServer {
  readonly #service: HostedService;
  #serve!: (exchange: Exchange) => Promise<void>;

  constructor(service: HostedService) {
    super(service, (exchange) => {
      this.#serve(exchange).catch((error: unknown) => exchange.fail(exchange.mask(error)));
    });
    this.#service = service;
  }

  /** The codecs are loaded here, so that a server with no such service does not pay for them. */
  async prepare(): Promise<void> {
    const { RpcTable } = await import('../../transport/rpc/rpc-table.ts');
    const { serveExchange } = await import('./serve-exchange.ts');
    const table = await RpcTable.of(this.#service);
    this.#serve = (exchange) => serveExchange(exchange, table);
  }
}
