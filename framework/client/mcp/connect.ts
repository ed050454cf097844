// Finds the transport and the revision of an upstream, and shakes hands with it.
import { Code, frameworkError, messageOf, RpcError } from '../../errors/rpc-error.ts';
import { Timer, within } from '../../runtime/timers.ts';
import { member } from '../../schema/references.ts';
import { quoted } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import { REVISIONS, STATELESS, type Revision } from '../../transport/mcp/revisions.ts';
import { NotDelivered, type Transport } from './channel.ts';
import type { Connection, ConnectionSetup } from './connection.ts';
import { LiveConnection, type Greeting } from './connection/live-connection.ts';
import { JsonRpc, settles } from './connection/json-rpc.ts';
import { clientInfo, relayedCapabilities } from './connection/outgoing.ts';
import { UpstreamError } from './upstream.ts';

/** How long a child that is awake may take to answer `server/discover`. */
const PATIENCE = 500;
/** How long the first call waits for the answer to the ping that follows the handshake. */
const SETTLING = 2000;
const WITH_HANDSHAKE = [...REVISIONS.values()].filter(({ stateless }) => !stateless);

/** Backends whose last child said nothing at all. Some hang on a first request that they do not know. */
const unresponsive = new WeakSet<object>();

interface Attempt {
  readonly transport: Transport;
  readonly stateless: boolean;
}

/** The upstream does not speak what was tried, and may speak something else. */
class Mismatch extends Error {}

/** Rejects with an `RpcError`, once whatever it started has ended. */
export async function connect(setup: ConnectionSetup): Promise<Connection> {
  const { name, config, signal } = setup;
  const search = new Search(setup);
  const timer = new Timer(config.connect_timeout, () => {
    if (setup.isChild && !unresponsive.delete(config)) unresponsive.add(config);
    const message = `${name} did not finish its handshake in ${config.connect_timeout} ms (mcp.connect_timeout).`;
    void search.stop(frameworkError(Code.ClientTimeout, [message, ...search.reasons].join(' ')));
  });
  const abort = (): void =>
    void search.stop(frameworkError(Code.Cancelled, `The connection to ${name} is closed.`));
  if (signal?.aborted) abort();
  signal?.addEventListener('abort', abort);
  try {
    const connection = await Promise.race([search.run(), search.interrupted]);
    unresponsive.delete(config);
    return connection;
  } catch (thrown) {
    const error = search.stopped ?? thrown;
    timer.cancel();
    await search.stop(undefined);
    throw error instanceof RpcError ? error : new NotDelivered(messageOf(error));
  } finally {
    timer.cancel();
    signal?.removeEventListener('abort', abort);
  }
}

class Search {
  stopped: RpcError | undefined;
  #interrupt!: (error: RpcError) => void;
  readonly interrupted = new Promise<never>((_, reject) => (this.#interrupt = reject));
  /** Why each attempt failed. */
  readonly reasons = new Set<string>();
  #rpc: JsonRpc | undefined;
  readonly #pinned: Revision | undefined;
  readonly #attempts: Attempt[];
  /** What `initialize` asks for. */
  #offered: Revision;

  constructor(private readonly setup: ConnectionSetup) {
    const { config, isChild, known } = setup;
    const pinned = (this.#pinned = REVISIONS.get(config.revision ?? ''));
    this.#offered = pinned ?? WITH_HANDSHAKE[0]!;
    const transport = isChild ? 'stdio' : 'streamable';
    const all: Attempt[] = [
      { transport, stateless: true },
      { transport, stateless: false },
    ];
    // Over HTTP only a session keeps callers apart, and 2026-07-28 has none.
    if (!isChild && config.isolation !== 'shared') all.reverse();
    if (!isChild) all.push({ transport: 'sse', stateless: false });
    const isKnown = (attempt: Attempt): number =>
      Number(attempt.transport === known?.transport && attempt.stateless === known.revision.stateless);
    this.#attempts = all
      .filter(({ stateless }) => stateless === (pinned?.stateless ?? stateless))
      .filter((attempt) => isChild || attempt.transport === (config.transport ?? attempt.transport))
      .toSorted((a, b) => isKnown(b) - isKnown(a));
    if (unresponsive.has(config)) this.#attempts.reverse();
  }

  async run(): Promise<Connection> {
    const { reasons } = this;
    for (let attempt; (attempt = this.#attempts.shift());) {
      const rpc = await this.#open(attempt.transport);
      try {
        const greeting = await (attempt.stateless ? this.#discover(rpc) : this.#initialize(rpc));
        if (rpc.failure) throw rpc.failure;
        return new LiveConnection(this.setup, rpc, greeting);
      } catch (error) {
        if (this.stopped || !this.#isMismatch(error, attempt))
          throw this.#explained(rpc.failure ?? error, attempt);
        const step = attempt.stateless
          ? 'server/discover'
          : attempt.transport === 'sse'
            ? 'HTTP+SSE'
            : 'initialize';
        reasons.add(`${step}: ${messageOf(error).slice(0, 300).replace(/\.?$/, '.')}`);
        // A child that has ended on the request may not have been reported yet.
        if (!(error instanceof UpstreamError || error instanceof Mismatch)) await rpc.close();
      }
    }
    const pin = this.#pinned ? ` in ${this.#pinned.name} (mcp.revision)` : '';
    throw new Error(`${this.setup.name} did not accept an MCP handshake${pin}. ${[...reasons].join(' ')}`);
  }

  stop(error: RpcError | undefined): Promise<void> | undefined {
    this.stopped ??= error;
    if (error) this.#interrupt(error);
    return this.#rpc?.close(error);
  }

  /** A child that is alive is kept. */
  async #open(transport: Transport): Promise<JsonRpc> {
    if (this.#rpc && !this.#rpc.failure && transport === 'stdio') return this.#rpc;
    await this.#rpc?.close();
    if (this.stopped) throw this.stopped;
    return (this.#rpc = new JsonRpc(this.setup, transport));
  }

  #isMismatch(error: unknown, { stateless }: Attempt): boolean {
    if (error instanceof Mismatch || error instanceof UpstreamError) return true;
    if ((error as RpcError).code === Code.ClientDecode) return true;
    // Some old servers exit on a first request that they do not know.
    if (this.setup.isChild) return stateless && this.#attempts.length > 0 && !(error instanceof NotDelivered);
    // A status such as 401, 429 or 503 is no `refusal`, and says nothing of what a server speaks.
    return error instanceof NotDelivered && error.refusal !== undefined;
  }

  #explained(error: unknown, { stateless }: Attempt): unknown {
    if (!stateless || this.#pinned || this.setup.known || !/\b500\b/.test(messageOf(error))) return error;
    return new Error(
      `${messageOf(error)} If it fails only on server/discover, set mcp.revision to the one it speaks.`,
    );
  }

  async #discover(rpc: JsonRpc): Promise<Greeting> {
    rpc.revision = STATELESS;
    const { id, result: answer } = rpc.own('server/discover');
    if (this.setup.isChild && this.#attempts.length > 0 && (await this.#ignores(rpc, answer))) {
      rpc.forget(id);
      // If it was only slow, it may refuse `initialize`.
      this.#attempts.push({ transport: 'stdio', stateless: true });
      throw new Mismatch('no answer');
    }
    const result = await answer
      .catch((error: unknown) => {
        // Amid a rolling upgrade, a server may refuse a revision that it lists.
        if (!supportedIn(error)?.includes(STATELESS.name)) throw error;
        return rpc.own('server/discover').result;
      })
      .catch((error: unknown): Params => {
        const supported = supportedIn(error);
        if (supported === undefined) throw error;
        return { supportedVersions: supported.filter((name) => name !== STATELESS.name) };
      });
    const { supportedVersions: supported, capabilities } = result;
    if (!Array.isArray(supported)) throw new Mismatch('its answer names no revisions');
    if (supported.includes(STATELESS.name)) return { revision: STATELESS, capabilities };
    const older = WITH_HANDSHAKE.find(({ name }) => supported.includes(name));
    if (older) this.#offered = older;
    else this.#attempts.length = 0;
    throw new Mismatch(
      `it speaks ${supported.length > 0 ? `only ${supported.slice(0, 8).map(quoted).join(', ')}` : 'no revision that we do'}`,
    );
  }

  /**
   * Tells a child that ignores `server/discover` from one that is still starting: the first answers a ping. An early
   * `initialize` would not do, since it holds a server of both kinds to the older one.
   */
  async #ignores(rpc: JsonRpc, answer: Promise<Params>): Promise<boolean> {
    const timeout = this.setup.config.connect_timeout;
    const patience = Math.min(PATIENCE, timeout / 8);
    if (await settles(patience, answer)) return false;
    const ping = rpc.own('ping');
    await settles(timeout / 2, Promise.race([answer, ping.result]));
    rpc.forget(ping.id);
    return !(await settles(patience, answer));
  }

  async #initialize(rpc: JsonRpc): Promise<Greeting> {
    const { config } = this.setup;
    rpc.revision = undefined;
    const result = await rpc.own('initialize', {
      protocolVersion: this.#offered.name,
      capabilities: relayedCapabilities(config.relay, this.#offered),
      clientInfo: clientInfo(),
    }).result;
    const { protocolVersion, capabilities } = result;
    const revision = (this.#pinned ? [this.#pinned] : WITH_HANDSHAKE).find(
      ({ name }) => name === protocolVersion,
    );
    if (revision === undefined) throw new Mismatch(`it answered in revision ${quoted(protocolVersion)}`);
    // With no session, a server can put its questions only in 2026-07-28. If it does not speak that, this will do.
    if (rpc.channel.lacksSession && !this.setup.known && this.#attempts[0]?.stateless) {
      this.#attempts.splice(1, 0, { transport: 'streamable', stateless: false });
      throw new Mismatch('it gave no session');
    }
    rpc.revision = revision;
    await rpc.notify('notifications/initialized');
    const limit = Math.min(SETTLING, config.connect_timeout / 4);
    await within(limit, rpc.channel.listen());
    // What a server asks as it starts comes ahead of this answer, and so cannot be taken for a call's question.
    const ping = rpc.own('ping');
    const ignoresPing = !(await settles(limit, ping.result));
    rpc.forget(ping.id);
    return { revision, capabilities, settledBy: ping.id, ignoresPing };
  }
}

/** The revisions that a refusal of ours lists. */
function supportedIn(error: unknown): unknown[] | undefined {
  const supported =
    error instanceof UpstreamError && error.jsonRpcCode === -32022 && member(error.data, 'supported');
  return Array.isArray(supported) ? supported : undefined;
}
