import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { Redactor } from '../redact/redactor.ts';
import { flatten, quote, start } from '../runtime/text.ts';
import { DescribedBody, fitBytes, omitBase64, type Body } from './body.ts';
import type { Channel } from './channel.ts';
import { serializeFields } from './fields.ts';
import { HeaderWriter } from './headers.ts';
import type { Level, LogFields } from './logger.ts';
import type { Logs } from './logs.ts';

/** `access_log` in the file. */
export interface AccessLogOptions {
  enabled: boolean;
  level: Level;
  logger: string;
  max_body: number;
  redact: readonly string[];
  show: readonly string[];
}

interface RequestEntry {
  method: string;
  url: string;
  peer: string;
  headers: IncomingHttpHeaders;
  body: Body | undefined;
}

interface ResponseEntry {
  status: number;
  headers: OutgoingHttpHeaders;
  body: Body | undefined;
  /** In milliseconds. */
  duration: number;
  error?: string;
  caller?: string;
  traceId?: string;
  aborted?: boolean;
}

const MAX_NAME = 256;
const MAX_TEXT = 2048;
const OWN_FIELDS = new Set(['request_id', 'service', 'direction', 'body', 'body_size', 'truncated']);

/** One service's requests, responses, events and messages. It is on every call's path, so it builds its lines by hand. */
export class AccessLog {
  /** Bytes of a body that are logged. Callers need keep no more. */
  readonly maxBody: number;
  readonly #options: AccessLogOptions;
  readonly #channel: Channel;
  readonly #redactor: Redactor;
  readonly #requestHeaders: HeaderWriter;
  readonly #responseHeaders: HeaderWriter;
  readonly #service: string;
  readonly #id = new Member('"request_id":', MAX_NAME);
  readonly #method = new Member(',"method":', MAX_NAME);
  readonly #url = new Member(',"url":', MAX_TEXT);
  readonly #peer = new Member(',"peer":', MAX_NAME);
  readonly #caller = new Member(',"caller":', MAX_NAME);

  constructor(logs: Logs, service: string, options: AccessLogOptions) {
    this.maxBody = options.max_body;
    this.#options = options;
    this.#channel = logs.channel(options.logger);
    this.#redactor = new Redactor(this.#channel.redactor.secrets, options);
    this.#requestHeaders = new HeaderWriter(this.#redactor, options);
    this.#responseHeaders = new HeaderWriter(this.#redactor, options);
    this.#service = flatten(',"service":', this.#text(service, MAX_NAME));
  }

  get enabled(): boolean {
    return this.#options.enabled && this.#channel.enabled(this.#options.level);
  }

  /** Hides these fields at any depth of bodies and queries, but never the JSON-RPC envelope's own members. */
  mark(keys: Iterable<string>): void {
    this.#redactor.mark(keys);
    for (const cache of [this.#requestHeaders, this.#responseHeaders, this.#url]) cache.forget();
  }

  request(id: string, { method, url, peer, headers, body }: RequestEntry): void {
    if (!this.enabled) return;
    const redactor = this.#redactor;
    const fields =
      this.#method.of(method, redactor) + this.#url.of(url, redactor) + this.#peer.of(peer, redactor);
    this.#write('request', id, `${fields},"headers":${this.#requestHeaders.json(headers)}`, body);
  }

  response(id: string, entry: ResponseEntry): void {
    if (!this.enabled) return;
    let fields = `,"status":${entry.status}${this.#outcome(entry)}`;
    if (entry.aborted) fields += ',"aborted":true';
    this.#write(
      'response',
      id,
      `${fields},"headers":${this.#responseHeaders.json(entry.headers)}`,
      entry.body,
    );
  }

  /** One SSE event as it was written, without the final blank line. */
  event(id: string, body: Body): void {
    if (this.enabled) this.#write('event', id, '', body);
  }

  /** A stdio line, or a trpc frame that cannot be read. */
  message(id: string, direction: 'in' | 'out', body: Body, fields?: LogFields): void {
    if (!this.enabled) return;
    const extra = fields && serializeFields([fields], this.#channel.redactor, (key) => this.#isReserved(key));
    const members = `,"direction":"${direction}"${extra?.members ? `,${extra.members}` : ''}`;
    this.#write('message', id, members, body, extra?.stack);
  }

  /** The request of a call whose transport does not log it. Its line has the form of `message`. */
  callIn(id: string, body: Body | undefined, method: string, peer: string): void {
    if (!this.enabled) return;
    const fields = this.#method.of(method, this.#redactor) + this.#peer.of(peer, this.#redactor);
    this.#write('message', id, `,"direction":"in"${fields}`, body);
  }

  callOut(id: string, body: Body, entry: Omit<ResponseEntry, 'status' | 'headers' | 'body'>): void {
    if (this.enabled) this.#write('message', id, `,"direction":"out"${this.#outcome(entry)}`, body);
  }

  /** The text that a line would carry, whether or not the log is on. */
  redact(body: Body): string {
    return fitBytes(this.#hide(body, this.#isCut(body)), this.maxBody);
  }

  #outcome(entry: Omit<ResponseEntry, 'status' | 'headers' | 'body'>): string {
    let fields = `,"duration_ms":${Math.round(entry.duration * 1000) / 1000 || 0}`;
    if (entry.error !== undefined) fields += `,"error":${this.#text(entry.error, MAX_TEXT)}`;
    if (entry.caller !== undefined) fields += this.#caller.of(entry.caller, this.#redactor);
    if (entry.traceId !== undefined) fields += `,"trace_id":${this.#text(entry.traceId, MAX_NAME)}`;
    return fields;
  }

  #isReserved(key: string): boolean {
    return OWN_FIELDS.has(key) || this.#channel.reserves(key);
  }

  #text(text: string, limit: number): string {
    return quote(this.#redactor.text(text, limit));
  }

  #isCut(body: Body): boolean {
    const { text, size } = body;
    if (body instanceof DescribedBody || (size === text.length && size <= this.maxBody)) return false;
    return size > this.maxBody || text.length > this.maxBody || size > Buffer.byteLength(text);
  }

  #hide(body: Body, cut: boolean): string {
    return omitBase64(this.#redactor.body(start(body.text, this.maxBody), cut));
  }

  #write(message: string, id: string, fields: string, body: Body | undefined, stack?: string): void {
    let members = this.#id.of(id, this.#redactor) + this.#service + fields;
    if (body && (this.maxBody === 0 || body.size === 0)) {
      members += `,"body_size":${body.size}`;
    } else if (body) {
      const cut = this.#isCut(body);
      const hidden = this.#hide(body, cut);
      const text = fitBytes(hidden, this.maxBody);
      const truncated = cut || text.length < hidden.length ? ',"truncated":true' : '';
      members += `,"body":${quote(text)},"body_size":${body.size}${truncated}`;
    }
    this.#channel.write(this.#options.level, message, members, stack);
  }
}

/**
 * A field whose value tends to repeat from line to line, so its last text is kept. This and `LineFormat`'s caches
 * together save over a tenth of a call.
 */
class Member {
  #value: string | undefined;
  #json = '';

  constructor(
    private readonly key: string,
    private readonly limit: number,
  ) {}

  of(value: string, redactor: Redactor): string {
    if (value !== this.#value) {
      this.#value = value;
      this.#json = this.key + quote(redactor.text(value, this.limit));
    }
    return this.#json;
  }

  forget(): void {
    this.#value = undefined;
  }
}
