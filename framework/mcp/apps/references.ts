// A light look at what a view's markup and styles load. What its scripts fetch is not seen.
import { CSP_SOURCE, type AppOptions } from '../../method/app-options.ts';
import { shortened } from '../../runtime/text.ts';

type List = keyof NonNullable<AppOptions['csp']>;

export interface Reference {
  readonly url: string;
  /** The list of the CSP that must allow it. */
  readonly list: List;
}

const MAX_REFERENCES = 1000;
const MAX_NAMED = 3;
/** A comment, or the start of a tag. Each alternative may end with the text, so that nothing is searched twice. */
const TAG = /<!--[^]*?(?:-->|$)|<([a-z][a-z\d-]*)/gi;
/** The next attribute, whose value may hold a `>`. */
const ATTRIBUTE = /[\s=]*([^\s=>]+)(?:\s*=\s*(?:"([^"]*)"?|'([^']*)'?|([^\s>]+)))?/y;
const STRING = String.raw`"[^"\\]*(?:\\[^][^"\\]*)*"?|'[^'\\]*(?:\\[^][^'\\]*)*'?`;
/** What holds no address, an address in quotes or brackets, or a string that is none. */
const IN_CSS = new RegExp(
  String.raw`\/\*[^]*?(?:\*\/|$)|\\.|@namespace[^;]*|(?:url\(|@import(?=\s*["']))\s*(${STRING}|[^)]*)|${STRING}`,
  'gi',
);
const LOADING_LINK = /\b(stylesheet|modulepreload|preload)\b/i;
const WITH_SOURCE = new Set(['script', 'img', 'audio', 'video', 'source', 'track']);
const WITH_RAW_TEXT = new Set(['script', 'style', 'textarea', 'title', 'noscript']);
/** What needs no request, and the placeholders of templates. */
const NO_REQUEST = /^(?:data:|blob:|about:|javascript:|#|$)|\{\{|\$\{/i;

export function referencesOf(html: string): Reference[] {
  const found: Reference[] = [];
  const add = (given: string | undefined, list: List = 'resourceDomains'): void => {
    const url = given?.trim() ?? '';
    if (!NO_REQUEST.test(url) && found.length < MAX_REFERENCES) found.push({ url, list });
  };
  const addCss = (css: string): void => {
    for (const [, url] of css.matchAll(IN_CSS)) add(url?.replace(/^(?:["']|&#?\w+;)|["']$/g, ''));
  };
  const tags = new RegExp(TAG);
  for (let tag; (tag = tags.exec(html));) {
    if (tag[1] === undefined) continue;
    const name = tag[1].toLowerCase();
    const attributes = new Map<string, string | undefined>();
    ATTRIBUTE.lastIndex = tags.lastIndex;
    for (let m; (m = ATTRIBUTE.exec(html)); tags.lastIndex = ATTRIBUTE.lastIndex)
      attributes.set(m[1]!.toLowerCase(), m[2] ?? m[3] ?? m[4]);
    if (WITH_SOURCE.has(name)) add(attributes.get('src'));
    if (name === 'link' && LOADING_LINK.test(attributes.get('rel') ?? '')) add(attributes.get('href'));
    if (name === 'iframe') add(attributes.get('src'), 'frameDomains');
    if (name === 'base') add(attributes.get('href'), 'baseUriDomains');
    if (attributes.has('style')) addCss(attributes.get('style')!);
    if (!WITH_RAW_TEXT.has(name)) continue;
    const closing = Object.assign(new RegExp(`</${name}`, 'gi'), { lastIndex: tags.lastIndex });
    const end = closing.exec(html)?.index ?? html.length;
    if (name === 'style') addCss(html.slice(tags.lastIndex, end));
    tags.lastIndex = end;
  }
  return found;
}

/** What a host would not load for a view with this CSP: the end of a sentence about it, and the fix. */
export function blockedOf(references: readonly Reference[], csp: AppOptions['csp']): [string, string][] {
  const base = references.find(({ url, list }) => list === 'baseUriDomains' && URL.canParse(url))?.url;
  const blocked = new Map<List | 'relative', Set<string>>();
  for (const { url: given, list } of references) {
    const written = given.startsWith('//') ? `https:${given}` : given;
    const url = URL.canParse(written, base) ? new URL(written, base) : undefined;
    if (url ? csp?.[list]?.some((source) => allows(source, url)) : list === 'baseUriDomains') continue;
    const cause = url?.host ? list : 'relative';
    // Not the whole address, whose query may hold a key.
    const named = url?.host ? url.origin : given.split('?')[0]!;
    blocked.set(cause, (blocked.get(cause) ?? new Set()).add(shortened(named, 100)));
  }
  return Array.from(blocked, ([cause, all]) => {
    const more = all.size > MAX_NAMED ? ` and ${all.size - MAX_NAMED} more` : '';
    const named = [...all].slice(0, MAX_NAMED).join(', ') + more;
    return cause === 'relative'
      ? [`loads ${named}, but a host gets this one file alone`, 'Put them in the file, as a bundler can.']
      : [`loads from ${named}, which a host will block`, `Allow it in app.csp.${cause}.`];
  });
}

function allows(source: string, url: URL): boolean {
  const [, scheme, given, port = '', path = '/'] = CSP_SOURCE.exec(source)!;
  const host = given!.toLowerCase();
  const usual = url.protocol === 'https:' ? '443' : '80';
  return (
    url.protocol.startsWith(scheme!.toLowerCase()) &&
    (host.startsWith('*') ? url.hostname.endsWith(host.slice(1)) : url.hostname === host) &&
    (port === '*' || (port || usual) === (url.port || usual)) &&
    (path.endsWith('/') ? url.pathname.startsWith(path) : url.pathname === path)
  );
}
