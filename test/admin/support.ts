import { request } from 'node:http';
import { freePort } from '../support/berth.ts';
import { start, type Setup } from '../support/server.ts';

/** A server with an admin port. `admin` holds the keys of `server.admin`. */
export async function startAdmin({ admin, ...setup }: Setup & { admin?: any } = {}) {
  const port = admin?.port ?? (await freePort());
  const running = await start({ ...setup, server: { ...setup.server, admin: { port, ...admin } } });
  const base = `http://127.0.0.1:${port}`;
  return {
    ...running,
    base,
    status: (path: string, headers = {}) => statusOf(base + path, headers),
    json: async (path: string, init?: RequestInit): Promise<any> => (await fetch(base + path, init)).json(),
  };
}

/** `fetch` would not send a Host of our choosing. */
export function statusOf(url: string, headers = {}): Promise<number> {
  return new Promise((resolve, reject) =>
    request(url, { headers, agent: false }, (res) => resolve(res.resume().statusCode))
      .on('error', reject)
      .end(),
  );
}

/** Makes the memory store say what the Redis store says during an outage. */
export function setStoreHealth(server: any, healthy: boolean): void {
  Object.defineProperty(server.assembly.store, 'healthy', { value: healthy, configurable: true });
}
