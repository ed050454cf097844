import { isIP } from 'node:net';
import { hostname } from 'node:os';

const HOST = /^(\[[0-9a-f:.]+]|[\w.-]+)(?::(\d+))?$/;

/**
 * Checks `Host` against DNS rebinding. That attack needs a name that the attacker owns, so addresses, localhost and
 * this machine's own name always pass. A listed host matches any port unless it names one.
 */
export class HostGuard {
  readonly #allowed: string[];
  #lastAccepted: string | undefined;

  constructor(allowed: readonly string[]) {
    this.#allowed = ['localhost', '*.localhost', hostname(), ...allowed].map((host) => host.toLowerCase());
  }

  allows(header: string | undefined): boolean {
    if (header === this.#lastAccepted || header === undefined) return true;
    const [, dotted, port] = HOST.exec(header.toLowerCase()) ?? [];
    const name = dotted?.replace(/\.$/, '') ?? '';
    const matches = (pattern: string, host: string): boolean =>
      pattern === host || pattern === '*' || (pattern.startsWith('*.') && host.endsWith(pattern.slice(1)));
    const accepted =
      isIP(name.replace(/^\[(.*)]$/, '$1')) !== 0 ||
      this.#allowed.some((pattern) => matches(pattern, name) || matches(pattern, `${name}:${port}`));
    if (accepted) this.#lastAccepted = header;
    return accepted;
  }
}
