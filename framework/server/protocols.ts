import { NoProtocolServer } from '../protocols/http_no_protocol/no-protocol-server.ts';
import { Protocol } from '../protocols/protocol.ts';

export const BUILT_IN_PROTOCOLS = [
  new Protocol('http_no_protocol', (service) => new NoProtocolServer(service)),
];
