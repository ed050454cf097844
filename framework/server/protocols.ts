import { HttpServer } from '../protocols/http/http-server.ts';
import { NoProtocolServer } from '../protocols/http_no_protocol/no-protocol-server.ts';
import { Protocol } from '../transport/protocol.ts';
import { TrpcServer } from '../protocols/trpc/trpc-server.ts';

export const BUILT_IN_PROTOCOLS = [
  new Protocol('http_no_protocol', (service) => new NoProtocolServer(service)),
  new Protocol('http', (service) => new HttpServer(service)),
  new Protocol('trpc', (service) => new TrpcServer(service)),
];
