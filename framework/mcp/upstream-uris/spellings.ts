// The ways in which a client may write a URI, and in which an upstream may read one.
import { createHash } from 'node:crypto';
import { decodeEach } from '../uri/escapes.ts';

/** How many layers of a server may each undo escapes. */
const DECODINGS = 3;
const QUALIFIERS = /^(?:via-[a-z\d.-]+\+)*(?:(ui:\/\/)(?:via-[a-z\d.-]+\/)*)?/;

const parsed = (uri: string): string => (URL.canParse(uri) ? new URL(uri).href : uri);

/** A listed URI as it is, and as clients that parse it send it back. */
export function asClientsSend(uri: string): Set<string> {
  const href = parsed(uri);
  return new Set([uri, href, /^[^/]*\/\/[^/?#]+$/.test(href) ? `${href}/` : href]);
}

/** Equal for two texts that some server takes to be the same, as a file system may. It serves for globs and templates too. */
export function loose(text: string): string {
  let form = text;
  for (let i = 0; i < DECODINGS; i++) form = decodeEach(form);
  return form
    .normalize('NFC')
    .toLowerCase()
    .replace(/\p{Cc}/gu, '')
    .trim()
    .replace(/[/\\]+/g, '/');
}

/** Without all that a server may cut off. It serves for globs too. */
export const bare = (text: string): string => text.split(/[?#\0]|%00/)[0]!;

/** The `loose` forms of what an upstream may take a URI for. `template` is the one that it matches. */
export function readingsOf(uri: string, template = ''): Set<string> {
  // After a variable, a query only says how to read what that has named.
  const heedsQuery = /^[^{]*(?:\?|\{[?&])/.test(template);
  // The upstream may be a gateway like this one.
  const inner = unqualified(template) ? uri : uri.replace(QUALIFIERS, '$1');
  const spellings = new Set(
    [...new Set([uri, inner])].flatMap((each) => [
      each,
      parsed(each),
      each.replace(/^([^/]*\/\/)(?:[^/?#]*@)?([^/?#:]*)(?::\d*(?=[/?#]|$))?/, '$1$2'),
      each.split(/\0|%00/)[0]!,
      // One variable may take these in.
      parsed(each).replace(/[,\\]|%(?:25)*(?:2[3cf]|3f|5c)/gi, '~'),
    ]),
  );
  const readings = new Set<string>();
  for (const whole of Array.from(spellings, loose)) {
    for (const form of [whole, whole.split('#')[0]!, heedsQuery ? whole : bare(whole)])
      readings.add(form).add(form.replace(/\/$/, ''));
  }
  return readings;
}

/** Whether it has a segment `.` or `..`, with which it could name anything. */
export const hasDots = (uri: string): boolean => /[/:=]\.\.?(?:[/?#;&]|$)/.test(loose(uri));

/** Its scheme with its authority, then its scheme alone. A template has as much of them as is literal. */
export function originsOf(uri: string): string[] {
  const [, scheme, authority] = /^([a-z][a-z\d+.-]*:)(\/\/[^/?#{]*(?=[/?#]|$))?/i.exec(uri) ?? [];
  if (scheme === undefined) return [];
  return (authority ? [scheme + authority, scheme] : [scheme]).map((origin) => origin.toLowerCase());
}

/** What names an upstream in a URI. A scheme has few characters, and no case. */
export function tagOf(upstream: string): string {
  const plain = upstream.toLowerCase().replace(/[^a-z\d.-]/g, '-');
  if (plain === upstream) return `via-${plain}`;
  return `via-${plain}-${createHash('sha256').update(upstream).digest('hex').slice(0, 6)}`;
}

/** A URI or template that names its upstream. Hosts know an App's view by its scheme, so that stays. */
export const qualified = (tag: string, uri: string): string =>
  uri.startsWith('ui://') ? `ui://${tag}/${uri.slice('ui://'.length)}` : `${tag}+${uri}`;

export function unqualified(uri: string): { tag: string; uri: string } | undefined {
  const found = /^(?:ui:\/\/(via-[a-z\d.-]+)\/|(via-[a-z\d.-]+)\+)/.exec(uri);
  if (!found) return undefined;
  const rest = uri.slice(found[0].length);
  return found[1] ? { tag: found[1], uri: `ui://${rest}` } : { tag: found[2]!, uri: rest };
}
