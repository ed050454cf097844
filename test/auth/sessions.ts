// Sessions driven by hand, so that each request can carry its own token.
import { until } from '../support/until.ts';
import { bearer, post, request, watch } from './support.ts';

const hello = (protocolVersion: string) =>
  request('initialize', { protocolVersion, capabilities: {}, clientInfo: { name: 'test', version: '1' } });

/** Streamable HTTP, at the revision that has batches. */
export async function openSession(url: string, opener?: string) {
  const id = (await post(url, hello('2025-03-26'), bearer(opener))).headers.get('mcp-session-id');
  const headers = (token?: string) => ({ 'mcp-session-id': id, ...bearer(token) });
  return {
    send: (token: string | undefined, body: unknown, more = {}) =>
      post(url, body, { ...headers(token), ...more }),
    get: (token?: string) => fetch(url, { headers: { ...headers(token), accept: 'text/event-stream' } }),
    end: (token?: string) => fetch(url, { method: 'DELETE', headers: headers(token) }),
  };
}

export async function openSse(url: string, opener?: string) {
  const stream = watch(await fetch(`${url}/sse`, { headers: bearer(opener) }));
  const [, path] = await until(() => /data: (\S+)\n/.exec(stream.text));
  const send = (token: string | undefined, body: unknown, more = {}) =>
    post(new URL(path, url).href, body, { ...bearer(token), ...more });
  /** Gives the answer that arrives on the stream. */
  const ask = async (token: string | undefined, body: { id: number }, more = {}) => {
    await send(token, body, more);
    const answers = () => [...stream.text.matchAll(/data: (\{.*)\n/g)].map(([, text]) => JSON.parse(text));
    return until(() => answers().find(({ id }) => id === body.id));
  };
  await ask(opener, hello('2025-03-26'));
  return { stream, send, ask };
}
