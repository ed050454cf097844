// The secrets in what a child is started with.
import { isSecretKey, maskTokens, maskUrlCredentials, REDACTED } from '../redact/secrets.ts';
import { maskTarget } from '../redact/target.ts';

/** `--api-key=`, `API_KEY=` and a header's `Authorization: `, also inside the script of `sh -c`. */
const NAMED = /(?<![\w.-])(-{0,2}[A-Za-z][\w.-]*)(=|:(?!\/\/) *|(?<=(?:^|\s)--?\w[\w.-]*) +(?!-))/g;
const VALUE = /"[^"]*"|'[^']*'|(?:(?:Bearer|Basic|token) +)?[^\s"']+/iy;
/** Such an option says where a secret is. */
const PLACE = /(?:file|path|dir|env|url|helper)$|^--no-/i;

const namesSecret = (name: string): boolean =>
  !PLACE.test(name) && (isSecretKey(name.replace(/^-+/, '')) || /^--(?:key|pat)$/.test(name));

/** Such as `production`, `8080` or `us-east-1`. */
const WORDS = /^(?=.{1,15}$)(?:[A-Z]?[a-z]+(?:[-_.](?:[a-z]+|\d\d?[a-z]?))*|[A-Z]+|[\d.]+)$/;
/** A URL with more than a short path may have its key there. */
const PATH_OR_URL = /^(?:\.{0,2}\/[\w./@-]*|[A-Z]:\\.*|https?:\/\/[\w.:-]+[a-z/]{0,16}(?:v\d\/?)?)$/;

/** Hiding such a value wherever it stands would garble other text. A key in Base64 may begin with a slash. */
export const isSetting = (value: string): boolean =>
  (WORDS.test(value) || PATH_OR_URL.test(value)) && !/[A-Za-z\d]{20}/.test(value);

/** `SERVICE_KEY` and `PIN` say little in a body, and enough as the name of a variable. */
export function secretsInVariable(name: string, value: string): string[] {
  const isNamed = namesSecret(name) || /(?:^|_)(?:key|pat|pin|pw)$/i.test(name);
  return /^(?:.?|true|false|none)$/is.test(value) || (!isNamed && isSetting(value))
    ? []
    : secretsInValue(value);
}

/** The value, and the parts that a program may print alone: its lines, a URL's password, the token after `Bearer`. */
function secretsInValue(value: string): string[] {
  const parts = new Set([value]);
  if (/^[\w+.-]+:\/\/\S+$/.test(value)) maskTarget(value, (secret) => parts.add(secret));
  for (const [, token] of value.matchAll(/\b(?:Bearer|Basic|token) +([^\s"']{6,})/gi)) parts.add(token!);
  for (const [, name, text] of value.matchAll(/"([\w-]+)"\s*:\s*"([^"]{6,})"/g))
    if (isSecretKey(name!)) parts.add(text!);
  for (const line of value.split(/[\r\n]+/)) if (line.trim().length >= 8) parts.add(line.trim());
  return [...parts];
}

/** `found` is called with each secret. `isSecret` tells of arguments that are secret whatever they look like. */
export function maskCommand(
  command: readonly string[],
  found: (secret: string) => void,
  isSecret?: (at: number, value: string) => boolean,
): string[] {
  const hide = (secret: string): string => {
    if (secret !== REDACTED) secretsInValue(secret).forEach((part) => found(part));
    return REDACTED;
  };
  return command.map((argument, at) => {
    const option = /^--?[\w.-]+$/.exec(command[at - 1] ?? '')?.[0];
    if (argument !== '' && option && namesSecret(option) && !argument.startsWith('--')) return hide(argument);
    const [, name = '', value = ''] = /^((?:--)?[\w.-]+=)?(.*)$/s.exec(argument)!;
    // Unless it is a script that begins by setting a variable, all the rest is the value.
    if (value !== '' && name !== '' && namesSecret(name.slice(0, -1)) && option !== '-c')
      return name + hide(value);
    const masked = /^[\w+.-]+:\/\/\S+$/.test(value)
      ? name + maskTarget(value, hide)
      : maskNamed(maskUrlCredentials(argument, hide), hide);
    for (const word of masked.match(/[\w.-]{20,}/g) ?? []) if (maskTokens(word) !== word) hide(word);
    return isSecret?.(at, value) && value !== '' ? name + hide(value) : maskTokens(masked);
  });
}

function maskNamed(text: string, hide: (secret: string) => string): string {
  let masked = '';
  let copied = 0;
  for (const { 0: match, 1: name, index } of text.matchAll(NAMED)) {
    if (index < copied || !namesSecret(name!)) continue;
    const from = (VALUE.lastIndex = index + match.length);
    const value = VALUE.exec(text)?.[0];
    if (value === undefined) continue;
    masked += text.slice(copied, from) + hide(value.replace(/^["']|["']$/g, ''));
    copied = from + value.length;
  }
  // Some servers take their settings as JSON.
  return (masked + text.slice(copied)).replace(
    /("([\w-]+)"\s*:\s*")((?:[^"\\]|\\.)+)/g,
    (all, before: string, name: string, value: string) => (namesSecret(name) ? before + hide(value) : all),
  );
}
