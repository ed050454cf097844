// Preloaded into the suite, whose mock servers would otherwise listen on every address.
import { Server } from 'node:net';

// oxlint-disable-next-line typescript/unbound-method -- it is applied to its server below
const { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, ...(typeof rest[0] === 'string' ? rest : ['127.0.0.1', ...rest]));
};
