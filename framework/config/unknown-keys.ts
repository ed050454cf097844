// An unknown key is a warning, unless ignoring it could leave a service without authentication, TLS or policy.
// In an overlay any could, since the file beneath it serves all the same.
import { nearest } from '../errors/suggest.ts';
import { whereItGoes } from './misplaced-keys.ts';
import type { Place, Report } from './place.ts';
import { shapeOf, type Shape } from './schema/shape.ts';
import type { Entry, YamlNode } from './yaml/tree.ts';

export const IGNORED = 'unknown key, which is ignored';

const GUARDS = ['auth', 'tls_cert', 'tls_key', 'ca_cert'];
const GUARD_KEY = /^(?:auth|scopes|token|tls(?:_.*)?|ca_cert|enable_tls)$/;
const GUARD_WORD =
  /^tokens?$|(?:^|_)(?:m?tls|ssl|certs?|certificate|o?auth[nz2]?|authentication|authori[sz]ation|jwt|scopes?)(?:_|$)/;

export function reportUnknownKey(entry: Entry, parent: Place, shape: Shape, report: Report): void {
  const known = [...shape.fields.keys()];
  const guess = known.find((name) => sameLetters(name, entry.key)) ?? nearest(entry.key, known);
  const guards = misspellsGuard(entry.key, guess) || soundsLikeGuard(entry.key, parent);
  const inOverlay = entry.origin.layer > 0;
  if (parent.key === '' && isScaffolding(entry, guards || inOverlay)) return;

  const advice = whereItGoes(parent.key, entry.key);
  const isHidden = (advice ?? guess) === undefined && maySpillSecret(entry, shape);
  const place = parent.below(isHidden ? '…' : entry.key, entry);
  const ours = [...shape.fields].filter(([, field]) => !shapeOf(field).goOnly).map(([name]) => name);
  const fix =
    advice ??
    (guess === undefined
      ? `Remove it, or check its indentation. The keys here are: ${ours.join(', ')}.`
      : `Did you mean "${guess}"?`);
  if (shape.closed || guards)
    report(place, 'unknown key, which may be meant for sign-in, TLS or policy', fix);
  else if (inOverlay) report(place, 'unknown key, so the overlay would not change what it is meant to', fix);
  else report(place, IGNORED, fix, 'warning');
}

/** Swapped letters count as two edits, which is too far for `nearest` in a short key. */
function sameLetters(a: string, b: string): boolean {
  const sorted = (text: string): string => text.toLowerCase().split('').sort().join('');
  return a.length === b.length && sorted(a) === sorted(b);
}

/** A word that is longer by more than a letter, such as `author`, is another word. */
function misspellsGuard(key: string, guess: string | undefined): boolean {
  return guess !== undefined && GUARD_KEY.test(guess) && key.length <= guess.length + 1;
}

/** Go programs keep their own sections at the top level, and Go plugins have more keys than ours. */
function soundsLikeGuard(key: string, parent: Place): boolean {
  if (parent.key.startsWith('plugins')) return false;
  const words = key.replaceAll(/(?<=[a-z])(?=[A-Z])|[-. ]/g, '_').toLowerCase();
  if (GUARDS.some((guard) => sameLetters(guard, words))) return true;
  return parent.key !== '' && (GUARD_WORD.test(words) || misspellsGuard(words, nearest(words, ['auth'])));
}

/** A top-level key that is there for aliases to point into. */
function isScaffolding({ key, node }: Entry, mustBeUsed: boolean): boolean {
  const holdsAnchors = (inner: YamlNode): boolean => {
    if (inner.anchor) return inner.anchor === 'used' || !mustBeUsed;
    if (inner.kind === 'scalar') return false;
    const children = inner.kind === 'list' ? inner.items : [...inner.entries.values()].map((e) => e.node);
    return children.length > 0 && children.every(holdsAnchors);
  };
  return key.startsWith('x-') || key === '$schema' || holdsAnchors(node);
}

/** In `{ token: ab,cd }` and in `{ my-token-1: ci }`, the unknown key is a secret. */
function maySpillSecret({ key, node }: Entry, shape: Shape): boolean {
  const bare = node.kind === 'scalar' && node.value === null;
  const nearSecret = shape.closed || [...shape.fields.values()].some((field) => shapeOf(field).secret);
  return bare ? nearSecret || !/^\w+$/.test(key) : nearSecret && !/^[a-z_]{1,24}$/.test(key);
}
