// MCP servers to stand behind a gateway, and the gateway. All of them run in the test's process and end with the test.
// Over stdio the child is a real process that only passes bytes on, so that it starts fast and tests see what it got.
import { connect, type ClientSetup, type Way } from '../support/clients.ts';
import { start, type Setup } from '../support/server.ts';
import { Catalog } from './fixtures/catalog.ts';
import type { Listening } from './fixtures/listen.ts';

export { text, tool } from './fixtures/catalog.ts';
export { overHttp, overStdio } from './fixtures/listen.ts';
export { raw, type Peer, type Script } from './fixtures/raw.ts';

export const KINDS = ['2025-stdio', '2025-http', '2025-sse', '2026-stdio', '2026-http'] as const;
export type Kind = (typeof KINDS)[number];

/** A server of an official SDK. `fixtures/catalog.ts` lists what it offers. */
export async function upstream(
  kind: Kind,
): Promise<Listening & { catalog: Catalog; sessions?: Map<string, any> }> {
  const catalog = new Catalog();
  const [year, over] = kind.split('-') as [string, any];
  const serve =
    year === '2025'
      ? (await import('./fixtures/sdk-2025.ts')).serve2025
      : (await import('./fixtures/sdk-2026.ts')).serve2026;
  return { ...(await serve(catalog, over)), catalog };
}

export interface Fronting extends Setup {
  /** Keys of the entry of `mcp.expose`, of the service's `mcp`, of the backend and of the backend's `mcp`. */
  entry?: object;
  mcp?: object;
  backend?: object;
  upstream?: object;
}

/** The setup of a server that exposes all of the backend `up`, under the upstream's own names. */
export const fronting = (
  behind: { backend: object },
  { entry = { include: ['*'] }, mcp, backend, upstream, ...setup }: Fronting = {},
): Setup => ({
  ...setup,
  service: { mcp: { expose: [{ backend: 'up', prefix: '', ...entry }], ...mcp }, ...setup.service },
  client: {
    ...setup.client,
    service: [{ name: 'up', protocol: 'mcp', ...behind.backend, mcp: upstream, ...backend }],
  },
});

export async function gateway(behind: { backend: object }, options: Fronting = {}) {
  const running = await start(fronting(behind, options));
  return {
    ...running,
    /** Connects an official client, which is closed after the test. */
    join: (way: Way = '2025', setup?: ClientSetup) => connect(way, running.mcp, setup),
  };
}

/** The text of a tool's result. */
export const said = (result: any): string => result.content.map((block) => block.text).join('\n');
