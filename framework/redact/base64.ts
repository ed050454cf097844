const MIN_RUN = 256;

const ALPHABET = new Uint8Array(128).map((_, code) => Number(/[\w+/-]/.test(String.fromCharCode(code))));
const inAlphabet = (text: string, at: number): boolean => ALPHABET[text.charCodeAt(at)] === 1;

/** Replaces long base64 runs. Any such run covers one of every `MIN_RUN` positions, so few others are read. */
export function omitBase64(text: string): string {
  let out = '';
  let copied = 0;
  for (let probe = MIN_RUN - 1; probe < text.length; probe += MIN_RUN) {
    let from = probe;
    let to = probe;
    while (to < text.length && inAlphabet(text, to)) to++;
    if (to === probe) continue;
    while (from > copied && inAlphabet(text, from - 1)) from--;
    if (text[from - 1] === '\\') from += text[from] === 'u' ? 5 : 1;
    probe = to;
    if (to - from < MIN_RUN || !/[A-Z]/.test(text.slice(from, to))) continue;
    out += `${text.slice(copied, from)}[base64 omitted]`;
    copied = to;
    while (text[copied] === '=') copied++;
  }
  return copied === 0 ? text : out + text.slice(copied);
}
