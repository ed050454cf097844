import type { OutgoingHttpHeader, OutgoingHttpHeaders } from 'node:http';
import type { Redactor } from '../redact/redactor.ts';
import { shortenSessionId } from '../redact/scan.ts';
import { isSecretKey, REDACTED } from '../redact/secrets.ts';
import { quote } from '../runtime/text.ts';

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

const MAX_HEADERS = 100;
const MAX_NAME = 128;
const MAX_VALUE = 512;
const MAX_CACHED = 512;

interface Header {
  /** `"name":` */
  readonly key: string;
  readonly policy: 'show' | 'shorten' | 'hide';
  /** Most headers repeat from one request to the next. Keeping the last of each saves about 8% of a call. */
  value: unknown;
  member: string;
}

/** Writes headers as a JSON object: every name, and the values that are known to be safe. */
export class HeaderWriter {
  readonly #known = new Map<string, Header>();

  constructor(
    private readonly redactor: Redactor,
    private readonly options: { readonly redact?: readonly string[]; readonly show?: readonly string[] },
  ) {}

  json(headers: OutgoingHttpHeaders): string {
    let json = '';
    let count = 0;
    for (const name in headers) {
      const value = headers[name];
      if (value === undefined) continue;
      if (++count > MAX_HEADERS) return `${json},"…":"more"}`;
      json += (count === 1 ? '{' : ',') + this.#member(name, value);
    }
    return count === 0 ? '{}' : `${json}}`;
  }

  /** The redactor's rules have changed. */
  forget(): void {
    this.#known.clear();
  }

  #member(name: string, value: OutgoingHttpHeader): string {
    const header = this.#known.get(name) ?? this.#learn(name);
    if (header.policy !== 'hide' && header.value !== value) {
      const text = Array.isArray(value) ? value.join(', ') : String(value);
      const shown = header.policy === 'show' ? text : shortenSessionId(text);
      header.value = Array.isArray(value) ? undefined : value;
      header.member =
        header.key + (typeof value === 'number' ? `"${value}"` : quote(this.redactor.text(shown, MAX_VALUE)));
    }
    return header.member;
  }

  #learn(name: string): Header {
    const lower = name.toLowerCase();
    const key = `${quote(this.redactor.text(lower, MAX_NAME))}:`;
    const header = { key, policy: this.#policy(lower), value: undefined, member: key + quote(REDACTED) };
    if (this.#known.size === MAX_CACHED) this.forget();
    if (name.length <= MAX_NAME) this.#known.set(name, header);
    return header;
  }

  #policy(name: string): Header['policy'] {
    const { redact = [], show = [] } = this.options;
    const named = (other: string): boolean => other.toLowerCase() === name;
    if (redact.some(named)) return 'hide';
    if (show.some(named) || SHOWN.has(name)) return 'show';
    if (name === 'mcp-session-id') return 'shorten';
    if (name.startsWith('access-control-')) return 'show';
    if (OPAQUE.test(name) || CREDENTIAL.test(name) || isSecretKey(name) || this.redactor.hides(name))
      return 'hide';
    return SHOWN_FAMILY.test(name) || show.includes('*') ? 'show' : 'hide';
  }
}
