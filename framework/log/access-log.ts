import type { IncomingHttpHeaders, OutgoingHttpHeader, OutgoingHttpHeaders } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { MarkedValues } from '../redact/marked-values.ts';
import { Redactor } from '../redact/redactor.ts';
import { shortenSessionId } from '../redact/scan.ts';
import { isSecretKey, REDACTED } from '../redact/secrets.ts';
import { flatten, quote, start } from '../runtime/text.ts';
import { DescribedBody, fitBytes, omitBase64, type Body } from './body.ts';
import type { Channel } from './channel.ts';
import { serializeFields } from './fields.ts';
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
  /** Why a token was refused, which its sender is not told. */
  cause?: string;
  caller?: string;
  realm?: string;
  tenant?: string;
  traceId?: string;
  aborted?: boolean;
  marked?: MarkedValues;
}

type Origin = Pick<ResponseEntry, 'caller' | 'realm' | 'tenant' | 'traceId'>;

export interface TaskEntry extends Origin {
  task: string;
  tool: string;
  attempt: number;
}

/** How a task ended, as its metric has it too. One is `interrupted` if its replica or its record went away. */
export type Ending = 'completed' | 'tool_error' | 'failed' | 'cancelled' | 'expired' | 'interrupted';

/** Those, and three for a run that its task may outlive. */
export type TaskOutcome = Ending | 'handed_over' | 'lapsed' | 'postponed';

interface TaskEnd extends TaskEntry, Pick<ResponseEntry, 'duration' | 'error' | 'marked'> {
  outcome: TaskOutcome;
}

const MAX_NAME = 256;
const MAX_TEXT = 2048;
const OWN_FIELDS = new Set(['request_id', 'service', 'direction', 'body', 'body_size', 'truncated']);

/** One service's requests, responses, events and messages. It is on every call's path, so it builds its lines by hand. */
export class AccessLog {
  /** Bytes of a body that are logged. Callers need keep no more. */
  readonly maxBody: number;
  /** For the other lines of the service's calls, which the options do not govern. Undefined while no field is marked. */
  marks: Redactor | undefined;
  /** Whether the fields to hide in an arriving body may be unknown yet. Its call then logs it, with `callIn`. */
  withholds: ((text: string) => boolean) | undefined;
  readonly #redactor: Redactor;
  readonly #options: AccessLogOptions;
  readonly #channel: Channel;
  readonly #requestHeaders: HeaderWriter;
  readonly #responseHeaders: HeaderWriter;
  readonly #service: string;
  readonly #id = new Member('"request_id":', MAX_NAME);
  readonly #method = new Member(',"method":', MAX_NAME);
  readonly #url = new Member(',"url":', MAX_TEXT);
  readonly #peer = new Member(',"peer":', MAX_NAME);
  readonly #caller = new Member(',"caller":', MAX_NAME);
  readonly #realm = new Member(',"realm":', MAX_NAME);
  readonly #tenant = new Member(',"tenant":', MAX_NAME);
  readonly #markings: Parameters<AccessLog['mark']>[] = [];
  /** What `since` returns for each earlier log. */
  #joined = new WeakMap<AccessLog, AccessLog>();

  constructor(
    private readonly logs: Logs,
    private readonly service: string,
    options: AccessLogOptions,
  ) {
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
  mark(keys: readonly string[], templates: readonly string[] = []): void {
    if (keys.length > 0)
      (this.marks ??= new Redactor(this.#redactor.secrets, { redact: this.logs.tokenHeaders })).mark(
        keys,
        templates,
      );
    this.#redactor.mark(keys, templates);
    this.#markings.push([keys, templates]);
    this.#joined = new WeakMap();
    for (const cache of [this.#requestHeaders, this.#responseHeaders, this.#url]) cache.forget();
  }

  /** Whether it hides whatever stands under this key. */
  hides(key: string): boolean {
    return this.#redactor.hides(key);
  }

  /** The log for a request that began under `earlier`. It shows only what both would show. */
  since(earlier: AccessLog): AccessLog {
    if (earlier === this) return this;
    if (!this.#joined.has(earlier)) this.#joined.set(earlier, this.#join(earlier));
    return this.#joined.get(earlier)!;
  }

  #join(earlier: AccessLog): AccessLog {
    const [before, now] = [earlier.#options, this.#options];
    if (isDeepStrictEqual(before, now)) return this;
    const joined = new AccessLog(this.logs, this.service, {
      ...now,
      enabled: before.enabled && now.enabled,
      max_body: Math.min(before.max_body, now.max_body),
      redact: [...before.redact, ...now.redact],
      show: now.show.filter((name) => before.show.includes(name)),
    });
    for (const marking of this.#markings) joined.mark(...marking);
    joined.withholds = (text) => [earlier, this].some((log) => log.withholds?.(text));
    return joined;
  }

  request(id: string, { method, url, peer, headers, body }: RequestEntry): void {
    if (!this.enabled) return;
    const redactor = this.#redactor;
    const fields =
      this.#method.of(method, redactor) + this.#url.of(url, redactor) + this.#peer.of(peer, redactor);
    this.#write(
      'request',
      id,
      `${fields},"headers":${this.#requestHeaders.json(headers)}`,
      body && this.#arrived(body),
    );
  }

  response(id: string, entry: ResponseEntry): void {
    if (!this.enabled) return;
    let fields = `,"status":${entry.status}${this.#outcome(entry)}`;
    if (entry.aborted) fields += ',"aborted":true';
    this.#write(
      'response',
      id,
      `${fields},"headers":${this.#responseHeaders.json(entry.headers, entry.marked)}`,
      entry.body,
      entry.marked,
    );
  }

  /** One SSE event as it was written, without the final blank line. */
  event(id: string, body: Body, marked?: MarkedValues): void {
    if (this.enabled) this.#write('event', id, '', body, marked);
  }

  /** A stdio line, or a trpc frame that cannot be read. */
  message(id: string, direction: 'in' | 'out', body: Body, fields?: LogFields, marked?: MarkedValues): void {
    if (!this.enabled) return;
    const extra = fields && serializeFields([fields], this.#channel.redactor, (key) => this.#isReserved(key));
    const members = `,"direction":"${direction}"${extra?.members ? `,${extra.members}` : ''}`;
    this.#write(
      'message',
      id,
      members,
      direction === 'in' ? this.#arrived(body) : body,
      marked,
      extra?.stack,
    );
  }

  /** The request of a call whose transport does not log it. Its line has the form of `message`. */
  callIn(id: string, body: Body | undefined, method: string, peer: string): void {
    if (!this.enabled) return;
    const fields = this.#method.of(method, this.#redactor) + this.#peer.of(peer, this.#redactor);
    this.#write('message', id, `,"direction":"in"${fields}`, body);
  }

  callOut(id: string, body: Body, entry: Omit<ResponseEntry, 'status' | 'headers' | 'body'>): void {
    if (this.enabled)
      this.#write('message', id, `,"direction":"out"${this.#outcome(entry)}`, body, entry.marked);
  }

  taskStart(id: string, entry: TaskEntry): void {
    if (this.enabled) this.#write('task_start', id, this.#run(entry) + this.#origin(entry), undefined);
  }

  /** The end of one run of a task. `body` has its result or its error. */
  task(id: string, body: Body, entry: TaskEnd): void {
    if (!this.enabled) return;
    const fields = `${this.#run(entry)},"outcome":"${entry.outcome}"`;
    this.#write('task', id, fields + this.#outcome(entry), body, entry.marked);
  }

  /** The text that a line would carry, whether or not the log is on. */
  redact(body: Body, marked = this.#channel.scope.current?.values): string {
    return fitBytes(this.#hide(body, this.#isCut(body), marked), this.maxBody);
  }

  #run({ task, tool, attempt }: TaskEntry): string {
    return `,"task_id":${this.#text(task, MAX_NAME)},"name":${this.#text(tool, MAX_NAME)},"attempt":${attempt}`;
  }

  #outcome(entry: Omit<ResponseEntry, 'status' | 'headers' | 'body'>): string {
    let fields = `,"duration_ms":${Math.round(entry.duration * 1000) / 1000 || 0}`;
    if (entry.error !== undefined) fields += `,"error":${this.#text(entry.error, MAX_TEXT, entry.marked)}`;
    if (entry.cause !== undefined) fields += `,"cause":${this.#text(entry.cause, MAX_TEXT)}`;
    return fields + this.#origin(entry);
  }

  #origin(entry: Origin): string {
    let fields = '';
    if (entry.caller !== undefined) fields += this.#caller.of(entry.caller, this.#redactor);
    if (entry.realm !== undefined) fields += this.#realm.of(entry.realm, this.#redactor);
    if (entry.tenant !== undefined) fields += this.#tenant.of(entry.tenant, this.#redactor);
    if (entry.traceId !== undefined) fields += `,"trace_id":${this.#text(entry.traceId, MAX_NAME)}`;
    return fields;
  }

  #arrived(body: Body): Body {
    return this.withholds?.(body.text) ? new DescribedBody('withheld', body.size) : body;
  }

  #isReserved(key: string): boolean {
    return OWN_FIELDS.has(key) || this.#channel.reserves(key);
  }

  #text(text: string, limit: number, marked?: MarkedValues): string {
    return quote(this.#redactor.text(text, limit, marked));
  }

  #isCut(body: Body): boolean {
    const { text, size } = body;
    if (body instanceof DescribedBody || (size === text.length && size <= this.maxBody)) return false;
    return size > this.maxBody || text.length > this.maxBody || size > Buffer.byteLength(text);
  }

  #hide(body: Body, cut: boolean, marked: MarkedValues | undefined): string {
    return omitBase64(this.#redactor.body(start(body.text, this.maxBody), cut, marked));
  }

  #write(
    message: string,
    id: string,
    fields: string,
    body: Body | undefined,
    marked?: MarkedValues,
    stack?: string,
  ): void {
    let members = this.#id.of(id, this.#redactor) + this.#service + fields;
    if (body && (this.maxBody === 0 || body.size === 0)) {
      members += `,"body_size":${body.size}`;
    } else if (body) {
      const cut = this.#isCut(body);
      const hidden = this.#hide(body, cut, marked);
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

const SHOWN = new Set(
  `accept accept-encoding accept-language allow cache-control connection content-encoding content-language
  content-length content-range content-type date etag expect forwarded host if-modified-since if-none-match
  keep-alive last-modified location origin pragma range referer retry-after server te transfer-encoding upgrade
  user-agent vary via www-authenticate x-accel-buffering x-content-type-options x-forwarded-for x-forwarded-host
  x-forwarded-port x-forwarded-prefix x-forwarded-proto x-real-ip x-request-id traceparent tracestate
  last-event-id mcp-method mcp-name mcp-protocol-version`.split(/\s+/),
);
const SHOWN_FAMILY = /^(?:sec-fetch-|trpc-)/;
/** These carry callers' own values, of any kind, so `*` does not show them. */
const OPAQUE = /^(?:mcp-param-|trpc-trans-info$)/;
/** Header names are freer than JSON keys: `X-Goog-Key`, `X-Auth`, `X-Session`. */
const CREDENTIAL = /(?:^|[-_])(?:key|auth|token|session|assertion)(?:$|[-_])/;

/** Whether a header's name, in lower case, suggests that its value is a secret. */
export const mayBeSecretHeader = (name: string): boolean =>
  OPAQUE.test(name) || CREDENTIAL.test(name) || isSecretKey(name);

const MAX_HEADERS = 100;
const MAX_HEADER_NAME = 128;
const MAX_HEADER_VALUE = 512;
const MAX_CACHED_HEADERS = 512;

interface Header {
  /** `"name":` */
  readonly key: string;
  readonly policy: 'show' | 'shorten' | 'hide';
  /** Most headers repeat from one request to the next. Keeping the last of each saves about 8% of a call. */
  value: unknown;
  member: string;
}

/** Writes headers as a JSON object: every name, and the values that are known to be safe. */
class HeaderWriter {
  readonly #known = new Map<string, Header>();

  constructor(
    private readonly redactor: Redactor,
    private readonly options: { readonly redact?: readonly string[]; readonly show?: readonly string[] },
  ) {}

  json(headers: OutgoingHttpHeaders, marked?: MarkedValues): string {
    let json = '';
    let count = 0;
    for (const name in headers) {
      const value = headers[name];
      if (value === undefined) continue;
      if (++count > MAX_HEADERS) return `${json},"…":"more"}`;
      json += (count === 1 ? '{' : ',') + this.#member(name, value, marked);
    }
    return count === 0 ? '{}' : `${json}}`;
  }

  /** The redactor's rules have changed. */
  forget(): void {
    this.#known.clear();
  }

  #member(name: string, value: OutgoingHttpHeader, marked: MarkedValues | undefined): string {
    const header = this.#known.get(name) ?? this.#learn(name);
    if (this.#isEncoded(name, value, marked)) return header.key + quote(REDACTED);
    if (header.policy !== 'hide' && header.value !== value) {
      const text = Array.isArray(value) ? value.join(', ') : String(value);
      const shown = header.policy === 'show' ? text : shortenSessionId(text);
      header.value = Array.isArray(value) ? undefined : value;
      header.member =
        header.key +
        (typeof value === 'number' ? `"${value}"` : quote(this.redactor.text(shown, MAX_HEADER_VALUE)));
    }
    return header.member;
  }

  /** Whether the header may hold a marked value in a form that cannot be found. The line has its text elsewhere. */
  #isEncoded(name: string, value: OutgoingHttpHeader, marked: MarkedValues | undefined): boolean {
    if (name === 'trpc-error-msg') return marked?.isEmpty === false;
    return this.redactor.marksUris && name === 'mcp-name' && String(value).startsWith('=?base64?');
  }

  #learn(name: string): Header {
    const lower = name.toLowerCase();
    const key = `${quote(this.redactor.text(lower, MAX_HEADER_NAME))}:`;
    const header = { key, policy: this.#policy(lower), value: undefined, member: key + quote(REDACTED) };
    if (this.#known.size === MAX_CACHED_HEADERS) this.forget();
    if (name.length <= MAX_HEADER_NAME) this.#known.set(name, header);
    return header;
  }

  #policy(name: string): Header['policy'] {
    const { redact = [], show = [] } = this.options;
    const named = (other: string): boolean => other.toLowerCase() === name;
    if (redact.some(named)) return 'hide';
    if (show.some(named) || SHOWN.has(name)) return 'show';
    if (name === 'mcp-session-id') return 'shorten';
    if (name.startsWith('access-control-')) return 'show';
    if (mayBeSecretHeader(name) || this.redactor.hides(name)) return 'hide';
    return SHOWN_FAMILY.test(name) || show.includes('*') ? 'show' : 'hide';
  }
}
