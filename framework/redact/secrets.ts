// What counts as a secret, for the configuration and for the logs alike.

export const REDACTED = '[redacted]';

const jsonEscaped = (text: string): string => JSON.stringify(text).slice(1, -1);

/** A secret as it is, in a JSON string, in JSON inside one, and percent-encoded. */
export function spellings(secret: string): string[] {
  const escaped = jsonEscaped(secret);
  return [secret, escaped, jsonEscaped(escaped), encodeURIComponent(Buffer.from(secret).toString())];
}

/** A cheap test over a whole text. With no match, `isSecretKey` holds for no key that is written in it. */
export const SECRET_HINT = /pass|pwd|secret|token|key|auth|cookie|credential|sig|jwt|bearer|otp|cv[vc]/i;

const SECRET_ANYWHERE = /password|passwd|passphrase|(?<!by)passcode|secret(?!ar)|credential|authorization/;
const SECRET_ENDING =
  /(?:pwds?|tokens?|cookies?|signatures?|jwts?|bearer|(?:api|access|private|signing|encryption|session|auth|app|master|license|subscription|account|ssh)keys?|(?:token|apikey)(?:value|string)|(?:private|signing|ssh)key(?:pem|der|hex|b|base|data|text|contents?|value|string)|(?:db|user|admin|root|smtp)pass)$/;
/** Too short to look for inside other words. The key's words are separated by now. */
const SECRET_WORD =
  /^(?:auth|sig)$|(?:^|[-_. ])(?:(?<!\bby[-_. ])pass|(?:[th]?otp|cv[vc]2?)(?:[-_. ]?code)?)$/i;
const WORD_START = /(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])/g;
/** Cursors and handles, which are called tokens but grant nothing. */
const HARMLESS_TOKEN = /(?:progress|page|next|continuation|pagination|max)tokens?$/;
/** Amounts of a model's text. A plural that is not known to be one is taken for credentials. */
const TOKEN_COUNT =
  /(?:^n|estimated|input|output|prompt|completion|total|cached?|read|write|creation|reasoning|thinking|budget|context|prediction|audio|image|text|maxnew|used|remaining|limit|num|max|^min)tokens$/;

/** Whether a key, header or parameter of this name looks as if it holds a secret, in any case style. */
export function isSecretKey(key: string): boolean {
  if (!SECRET_HINT.test(key)) return false;
  const letters = key.toLowerCase().replaceAll(/[^a-z]/g, '');
  if (SECRET_ANYWHERE.test(letters) || SECRET_WORD.test(key.replace(WORD_START, ' '))) return true;
  return SECRET_ENDING.test(letters) && !HARMLESS_TOKEN.test(letters) && !TOKEN_COUNT.test(letters);
}

/** A cheap test over a whole text, which every match of `TOKEN` or `TASK_ID` passes. */
const TOKEN_HINT =
  /eyJ|k[-_](?:live|test|proj|svca|admi|ant-)|gh[opsur]_|b_pat_|glpat|xox|AIza|npm_|hf_|task_\d/;
/** A JWT, or a key of Stripe, OpenAI, Anthropic, GitHub, GitLab, Slack, Google, npm or Hugging Face. */
const TOKEN =
  /(?<=^|[^\w-]|\\[nrt])(?:eyJ[\w-]{8,}\.[\w.-]+|(?:[sr]k_(?:live|test)_|sk-(?:proj|svcacct|admin|ant)-|github_pat_|glpat-|xox[abprs]-|AIza)[\w-]{16,}|(?:gh[opsur]|npm|hf)_[a-zA-Z\d]{30}\w*)/g;

/** Without `auth`, a task's id is all that it takes to read the task. Its start is enough to follow it through a log. */
const TASK_ID = /(task_\d[\da-f]{15})[\da-f]+/g;

export const maskTokens = (text: string): string =>
  TOKEN_HINT.test(text) ? text.replace(TOKEN, REDACTED).replace(TASK_ID, '$1...') : text;

/** One that lacks its last line runs to the end of its string. */
const PEM_KEY =
  /-----BEGIN[ A-Z\d]{0,40} PRIVATE KEY(?: BLOCK)?-----[^"]*?(?:-----END[ A-Z\d]{1,60}-----|(?<!\\)(?=\\*")|$)/g;

export const maskPrivateKeys = (text: string): string =>
  text.includes('-----BEGIN') ? text.replace(PEM_KEY, REDACTED) : text;

// Each pattern starts only at a delimiter and stops at the next of its kind, which keeps the time linear.
/** People leave `/` unescaped in passwords, so only digits before one are taken for a port. */
const URL_PASSWORD = /(:\/\/[^\s:/"[]*:)((?!\d+\/)(?:(?!:\/\/)[^\s"]){1,256}|[^\s/"]+)(?=@)/g;
/** A long user name with no password is a token. */
const URL_TOKEN = /(:\/\/)([\w.~%+=-]{20,})(?=@)/g;
/** `user:password@tcp(host)/db` and its kin, which need no scheme and escape nothing. */
const DSN_PASSWORD =
  /(?<![^\s"])((?:\w+:\/\/)?[^\s:/"[]*:)(?!\/\/|\d+\/)([^\s"]+)(?=@(?:(?:tcp[46]?|unix)?\(|\/|[\w.-]+:\d{2,5}\b))/g;
const PARAMETER_NAME = /(?<![^?&;#,\s"])([\w.%[\]-]+)=/g;
const PARAMETER_VALUE = /[^&;\s"\\]+/y;

/**
 * Hides the passwords of URLs and DSNs in a text, and the values of secret-looking query parameters.
 * `found` is called with each hidden value.
 */
export function maskUrlCredentials(text: string, found?: (secret: string) => void): string {
  const hide = (_match: string, before: string, secret: string): string => {
    if (secret !== REDACTED) found?.(secret);
    return before + REDACTED;
  };
  const masked = text.includes('@')
    ? text.replace(DSN_PASSWORD, hide).replace(URL_PASSWORD, hide).replace(URL_TOKEN, hide)
    : text;
  return masked.includes('=') && SECRET_HINT.test(masked) ? maskParameters(masked, found) : masked;
}

function maskParameters(text: string, found?: (secret: string) => void): string {
  let masked = '';
  let copied = 0;
  for (const { 0: match, 1: name = '', index } of text.matchAll(PARAMETER_NAME)) {
    // A bare `key` is too common in JSON to hide, but in a query it is an API key.
    if (index < copied || !(name === 'key' || isSecretKey(name))) continue;
    const start = index + match.length;
    PARAMETER_VALUE.lastIndex = start;
    const value = PARAMETER_VALUE.exec(text)?.[0];
    if (value === undefined) continue;
    found?.(value);
    masked += text.slice(copied, start) + REDACTED;
    copied = start + value.length;
  }
  return masked + text.slice(copied);
}
