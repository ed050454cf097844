// Preloaded into the suite, whose mock servers would otherwise listen on every address.
import dns from 'node:dns';
import { Server } from 'node:net';

const LOOPBACK = '127.0.0.1';
// oxlint-disable-next-line typescript/unbound-method -- it is applied to its server below
const { listen } = Server.prototype;
const { lookup } = dns;

Server.prototype.listen = function (port, ...rest) {
  if (typeof rest[0] === 'string') return listen.call(this, port, ...rest);
  // Some of them read their port as soon as this returns, so the host is looked up without waiting.
  dns.lookup = (_host, _options, found) => found(null, [{ address: LOOPBACK, family: 4 }]);
  try {
    return listen.call(this, port, LOOPBACK, ...rest);
  } finally {
    dns.lookup = lookup;
  }
};
