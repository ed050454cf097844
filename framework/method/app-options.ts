// The option `app` of a tool.
import { fileURLToPath } from 'node:url';
import { isObject } from '../codec/json.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { shortened } from '../runtime/text.ts';

const CSP_LISTS = ['connectDomains', 'resourceDomains', 'frameDomains', 'baseUriDomains'] as const;
const PERMISSIONS = ['camera', 'microphone', 'geolocation', 'clipboardWrite'] as const;
const OF_VIEW = ['csp', 'permissions', 'prefersBorder', 'domain'] as const;

export interface AppOptions {
  /** The view's HTML file: a path from the module of the class, or a `file:` URL. A tool that views only call needs none. */
  html?: string | URL;
  /** The origins that the view may reach, such as `https://*.example.com`. Without any, it has no network. */
  csp?: { [List in (typeof CSP_LISTS)[number]]?: readonly string[] };
  /** What the view asks the browser for, each as `true` or `{}`. A host may refuse. */
  permissions?: { [Name in (typeof PERMISSIONS)[number]]?: boolean | Record<string, never> };
  /** Whether the host should draw a border and a background. */
  prefersBorder?: boolean;
  /** The view's own origin, in the form that its host prescribes. */
  domain?: string;
  /** Who calls the tool. Defaults to both. Hosts enforce it, so it is no access control. */
  visibility?: readonly ('model' | 'app')[];
}

/** A source of CSP with a scheme and a host. Hosts join these into a header, so none has a space or a semicolon. */
export const CSP_SOURCE =
  /^(https?|wss?):\/\/((?:\*\.)?[a-z\d_-]+(?:\.[a-z\d_-]+)*)(?::(\d{1,5}|\*))?(\/[\w.~%@+/-]*)?$/i;

/** The diagnostics channel that is told the path of each view's file before it is read. `berth dev` listens. */
export const VIEW_FILES = 'mcp-berth:view-files';

/** Throws for a mistake in the option. `label` names the tool. */
export function checkApp(app: unknown, label: string): void {
  const must = (holds: boolean, key: string, expected: string): void => {
    if (!holds) throw new TypeError(`The option "${key}" of ${label} must be ${expected}.`);
  };
  const members = (value: unknown, key: string, known: readonly string[]): Record<string, unknown> => {
    must(isObject(value) && !isUrl(value), key, `an object with any of ${known.join(', ')}`);
    const other = Object.keys(value as object).find((name) => !known.includes(name));
    if (other === undefined) return value as Record<string, unknown>;
    throw new TypeError(`${label} has no option "${key}.${other}". ${chooseFrom(other, known)}`);
  };

  const given = members(app, 'app', ['html', ...OF_VIEW, 'visibility']);
  const { html, csp = {}, permissions = {}, prefersBorder = false, domain, visibility } = given;
  if (html === undefined) {
    const stray = OF_VIEW.find((key) => given[key] !== undefined);
    must(!stray, `app.${stray}`, 'beside the "html" of the view that it is for');
    must(visibility !== undefined, 'app', 'given "html", "visibility" or both');
  } else
    must(
      pathOf(html) !== undefined,
      'app.html',
      'the path or the file: URL of a file that ends in .html or .htm',
    );
  must(typeof prefersBorder === 'boolean', 'app.prefersBorder', 'true or false');
  must(
    domain === undefined || (typeof domain === 'string' && /^\S+$/.test(domain)),
    'app.domain',
    'a domain',
  );
  const isCaller = (each: unknown): boolean => each === 'model' || each === 'app';
  must(
    visibility === undefined ||
      (Array.isArray(visibility) && visibility.length > 0 && visibility.every(isCaller)),
    'app.visibility',
    "a list of 'model', 'app' or both",
  );
  for (const [name, asked = false] of Object.entries(members(permissions, 'app.permissions', PERMISSIONS)))
    must(typeof asked === 'boolean' || isObject(asked), `app.permissions.${name}`, 'true, false or {}');
  for (const [name, origins = []] of Object.entries(members(csp, 'app.csp', CSP_LISTS))) {
    const expected = 'a list of origins, such as https://api.example.com or https://*.example.com';
    must(Array.isArray(origins), `app.csp.${name}`, expected);
    for (const origin of origins as unknown[]) {
      const isSound = typeof origin === 'string' && CSP_SOURCE.test(origin);
      must(isSound, `app.csp.${name}`, `${expected}, and "${shortened(String(origin), 100)}" is not one`);
    }
  }
}

/** By its members, since a test runner may have a class `URL` of its own. */
const isUrl = (value: unknown): value is URL => isObject(value) && typeof value['href'] === 'string';

/**
 * The path that `html` gives, unless it is none of an HTML file. The ending keeps a path that comes from data away
 * from files of other kinds, such as keys.
 */
export function pathOf(html: unknown): string | undefined {
  const text = isUrl(html) ? html.href : html;
  if (typeof text !== 'string' || !/\.html?$/i.test(text)) return undefined;
  try {
    return /^[a-z][a-z\d+.-]+:/i.test(text) ? fileURLToPath(text) : text;
  } catch {
    return undefined;
  }
}
