import { request, type IncomingHttpHeaders, type RequestOptions } from 'node:http';
import { request as secureRequest, type RequestOptions as SecureOptions } from 'node:https';
import type { Filter } from 'mcp-berth';
import { until } from '../support/until.ts';

/** One request with Node's own client, which can do TLS and unix sockets, and decodes nothing. */
export function send(url: string, options: RequestOptions & SecureOptions = {}, body?: string) {
  return new Promise<{ status: number; headers: IncomingHttpHeaders; text: string }>((resolve, reject) => {
    (url.startsWith('https') ? secureRequest : request)(url, { agent: false, ...options }, (res) => {
      let text = '';
      res.setEncoding('utf8').on('data', (chunk) => (text += chunk));
      res
        .on('error', reject)
        .on('end', () => resolve({ status: res.statusCode!, headers: res.headers, text }));
    })
      .on('error', reject)
      .end(body);
  });
}

/** Opens a response and keeps reading it. */
export async function openStream(url: string, init: RequestInit = {}) {
  const controller = new AbortController();
  const response = await fetch(url, { ...init, signal: controller.signal });
  const stream = { response, text: '', state: 'open', leave: () => controller.abort() };
  void (async () => {
    for await (const chunk of response.body!.pipeThrough(new TextDecoderStream())) stream.text += chunk;
  })().then(
    () => (stream.state = 'ended'),
    () => (stream.state = 'broken'),
  );
  return stream;
}

/** A filter that notes how each call ended: 0, a code, or the text of an error with no code. */
export function witness() {
  const seen: { method: string; outcome: unknown }[] = [];
  const filter: Filter = async (ctx, _, next) => {
    try {
      const result = await next();
      seen.push({ method: ctx.method, outcome: 0 });
      return result;
    } catch (error: any) {
      seen.push({ method: ctx.method, outcome: error.code ?? error.message ?? error });
      throw error;
    }
  };
  return { seen, filter, outcome: async () => (await until(() => seen[0])).outcome };
}

/** The first line of the log with this message and these fields. */
export function line(running: { lines(): any[] }, message: string, fields: object = {}): Promise<any> {
  return until(() =>
    running
      .lines()
      .find(
        (entry) =>
          entry.M === message && Object.entries(fields).every(([key, value]) => entry[key] === value),
      ),
  );
}

/** A promise that the test settles. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
