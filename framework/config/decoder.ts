// Walks the YAML tree beside the schema. What comes out is valid input for the schema: a faulty value is
// reported and left out, and so is a mapping that lacks a required key.
import type { z } from 'zod';
import { isSecretKey } from '../redact/secrets.ts';
import { expectation, fixForList } from './expectation.ts';
import { checkPath } from './paths.ts';
import type { Place, Report } from './place.ts';
import { readScalar } from './scalars.ts';
import { FREE, shapeOf, type Marks, type Shape } from './schema/shape.ts';
import type { SecretFiles } from './secret-files.ts';
import { reportUnknownKey } from './unknown-keys.ts';
import type { Origin } from './yaml/text.ts';
import type { Entry, ListNode, MapNode, ScalarNode, YamlNode } from './yaml/tree.ts';

/** The marks that also hold for everything below their key. */
type Inherited = Pick<Marks, 'critical' | 'closed' | 'goOnly'>;

const AS_TEXT = 'For the text itself, write its $ as ${DOLLAR:-$}.';
const FOUND = { scalar: 'a single value', list: 'a list', map: 'a mapping' };

/** A `${VARIABLE}` in a value that is used. */
export interface VariableUse {
  name: string;
  key: string;
  hasDefault: boolean;
  isUnset: boolean;
}

export class Decoder {
  /** The keys that were met which mean something in Go alone. */
  readonly goOnly = new Map<string, Place>();
  readonly variables: VariableUse[] = [];
  /** The sections that have the mark `builtIn`, by their place. */
  readonly deferred = new Map<Place, { node: YamlNode; schema: z.ZodType }>();
  /** The places whose value counts as absent. */
  private readonly empty = new WeakSet<Place>();

  /** `main` is the file that overlays are merged over. */
  constructor(
    private readonly sink: Report,
    private readonly secretFiles: SecretFiles,
    private readonly main: Origin,
  ) {}

  /** Returns `undefined` for a value that is absent or faulty. */
  decode(node: YamlNode, schema: z.ZodType, place: Place, above: Inherited & Partial<Shape> = {}): unknown {
    let own = shapeOf(schema);
    if (own.builtIn) {
      this.deferred.set(place, { node, schema: own.builtIn() });
      own = { ...shapeOf(FREE), whenEmpty: own.whenEmpty };
    }
    const shape: Shape = {
      ...own,
      critical: own.critical ?? above.critical,
      closed: own.closedIf?.(node) || (own.closed ?? above.closed),
      goOnly: own.goOnly ?? above.goOnly,
      description: own.description || (above.kind === 'list' ? above.description : undefined),
    };
    if (shape.single && (node.kind === 'scalar' || node.kind === shapeOf(shape.rest!).kind))
      return this.decode(node, shape.rest!, place, shape);
    const value = this.read(node, shape, place);
    return value === undefined || this.accepts(value, shape, place) ? value : undefined;
  }

  private readonly report: Report = (place, message, fix, severity = 'error') => {
    if (severity === 'error') place.faulty = true;
    this.sink(place, message, fix, severity);
  };

  private read(node: YamlNode, shape: Shape, place: Place): unknown {
    const free = shape.kind === 'free';
    if (node.kind === 'map' && (free || shape.kind === 'map')) return this.map(node, shape, place);
    if (node.kind === 'list' && (free || shape.kind === 'list')) return this.list(node, shape, place);
    if (node.kind === 'scalar') {
      if (!shape.goOnly) this.checkVariables(node, shape, place);
      const filled = node.parts && !shape.goOnly ? this.withFiles(node, shape, place) : node;
      const unset = filled.text === '' && node.unset.length > 0;
      if (place.faulty) return undefined;
      if (unset || node.value === null || (filled.text === '' && !free && !shape.verbatim)) {
        this.empty.add(place);
        return unset ? undefined : structuredClone(shape.whenEmpty);
      }
      if (free) return freeScalar(filled);
      if (shape.orFlag || (shape.kind !== 'map' && shape.kind !== 'list'))
        return this.scalar(filled, shape, place);
    }
    const [what, fix] = expectation(shape);
    this.report(
      place,
      `expected ${what}, but found ${FOUND[node.kind]}`,
      node.kind === 'list' ? fixForList(shape, fix) : (shape.ifSingle ?? fix),
    );
    return undefined;
  }

  private checkVariables(
    { variables, unset, malformed }: ScalarNode,
    { critical }: Shape,
    place: Place,
  ): void {
    place.hasVariable = variables.length > 0;
    for (const use of variables)
      this.variables.push({ ...use, key: place.key, isUnset: unset.includes(use.name) });
    const severity = critical ? 'error' : 'warning';
    for (const name of unset) {
      const message = `the variable ${name} is not set${critical ? '' : ', so it counts as empty'}`;
      this.report(place, message, `Set ${name}, or give a default: \${${name}:-value}.`, severity);
    }
    if (malformed) {
      const fix = 'Write ${NAME}, ${NAME:-default} or ${file:PATH}. Variables do not nest.';
      this.report(place, 'a "${" here begins no variable', fix, severity);
    }
  }

  private withFiles(node: ScalarNode, { critical, secret = false }: Shape, place: Place): ScalarNode {
    const { text, secrets, faults } = this.secretFiles.fill(node, secret);
    for (const { message, fix, mayBeText } of faults) {
      if (critical || !mayBeText) this.report(place, message, fix);
      else
        this.report(
          place,
          `${message}, so \${file:…} stays as it is written`,
          `${fix} ${AS_TEXT}`,
          'warning',
        );
    }
    place.secrets = secrets;
    return { ...node, text, value: text };
  }

  private scalar(node: ScalarNode, shape: Shape, place: Place): unknown {
    if (shape.kind === 'text') checkPath(node.text, place, this.main, this.report);
    if (place.faulty) return undefined;
    const reading = readScalar(node.text, shape);
    if (!reading) {
      const [what, fix] = expectation(shape);
      this.report(place, `${mention(node)} is not ${what}`, fix);
    } else if (reading.doubt) {
      const value = place.secrets.length > 0 ? 'another' : reading.value;
      this.report(place, `${mention(node)} is read as ${value}`, reading.doubt, 'warning');
    }
    return reading?.value;
  }

  private list(node: ListNode, shape: Shape, place: Place): unknown[] {
    const items: unknown[] = [];
    for (const [index, item] of node.items.entries()) {
      const child = place.below(index, item);
      const value = this.decode(item, shape.rest ?? FREE, child, shape);
      if (isLost(item, shape.rest ?? FREE))
        this.report(child, 'YAML reads this item as nothing', 'Put it in quotes. For ~, write ${HOME}.');
      place.faulty ||= child.faulty;
      place.note ??= shape.kind === 'list' && item.kind === 'scalar' ? child.note : undefined;
      if (value === undefined && shape.kind !== 'free') continue;
      place.children.set(items.length, child);
      items.push(value ?? null);
    }
    if (items.length === 0 && node.items.length > 0) this.empty.add(place);
    return items;
  }

  private map(node: MapNode, shape: Shape, place: Place): Record<string, unknown> {
    const values: Record<string, unknown> = {};
    for (const entry of node.repeated) {
      const message = `the key is repeated; it is also on line ${entry.firstLine}`;
      this.report(place.below(entry.key, entry), message, 'Keep one of them.');
    }
    for (const entry of node.entries.values()) {
      const { key } = entry;
      const schema = shape.fields.get(key) ?? shape.rest;
      if (!schema) reportUnknownKey(entry, place, shape, this.report);
      else if (key === '__proto__')
        this.report(place.below(key, entry), 'JavaScript reserves this name', 'Rename the key.');
      // In `{ TOKEN=abc }` and in `{ TOKEN: ab,cd }`, such a key is a secret.
      else if (isLost(entry.node, schema))
        this.report(
          place.below('…', entry),
          'a name here has no value',
          "Write NAME: value, in quotes if it is empty or has a comma. To pass on a variable, write NAME: '${NAME}'.",
        );
      else {
        const { kind, goOnly, whenEmpty } = shapeOf(schema);
        const credential = kind === 'free' && whenEmpty === undefined && isSecretKey(key);
        const [value, child] = this.entry(
          entry,
          schema,
          place,
          credential ? { ...shape, critical: true } : shape,
        );
        if (goOnly && !this.goOnly.has(key)) this.goOnly.set(key, child);
        if (value !== undefined) values[key] = value;
        if (value !== undefined || child.faulty) place.children.set(key, child);
        place.faulty ||= child.faulty;
      }
    }
    return values;
  }

  /** An overlay's empty value removes nothing, or a blank `auth:` or an empty variable would open a service. */
  private entry(entry: Entry, schema: z.ZodType, parent: Place, above: Shape): [unknown, Place] {
    const { key, node, beneath } = entry;
    const place = parent.below(key, entry);
    const value = this.decode(node, schema, place, above);
    if (!beneath && shapeOf(schema).orFlag && node.kind === 'scalar' && node.written === '')
      this.report(place, 'an empty value changes nothing', 'Write true or false.', 'warning');
    if (!beneath || place.faulty || !this.empty.has(place)) return [value, place];
    const kept = this.entry(beneath, schema, parent, above);
    if (node.kind === 'scalar' && node.written === '' && !this.empty.has(kept[1])) {
      const message = `an empty value changes nothing, so the one on ${kept[1].seenFrom(place)} stays`;
      this.report(place, message, 'Delete the line. To remove the key, write !reset after it.', 'warning');
    }
    return kept;
  }

  private accepts(value: unknown, shape: Shape, place: Place): boolean {
    if (shape.kind === 'free') return true;
    // Compiling a validator would cost more than its one use.
    const { error } = shape.schema.safeParse(value, { jitless: true });
    // A list or key whose content was reported is not reported again as missing.
    if (error && shape.kind === 'list' && place.faulty) return false;
    for (const issue of error?.issues ?? []) {
      const [key] = issue.path;
      const field = typeof key === 'string' ? shape.fields.get(key) : undefined;
      if (!field)
        this.report(place, complaint(issue, shape), `Correct it. ${shape.description ?? ''}`.trim());
      else if (!place.has(String(key))) {
        const fix = `Add it. ${shapeOf(field).description ?? ''}`.trim();
        this.report(place.below(String(key)), 'this key is required, and is missing or empty', fix);
      }
      place.faulty = true;
    }
    return !error;
  }
}

const isLost = (node: YamlNode, schema: z.ZodType): boolean =>
  node.kind === 'scalar' && node.value === null && shapeOf(schema).verbatim === true;

/** Digits that a number would lose, as in `007` or a 19-digit id, stay text. */
function freeScalar({ value, text }: ScalarNode): unknown {
  if (typeof value !== 'number') return value;
  return /^[-+]?0\d/.test(text) || !(Math.abs(value) <= Number.MAX_SAFE_INTEGER) ? text : value;
}

/** Never a variable's value, nor text that could have run on into a secret. */
function mention({ written }: ScalarNode): string {
  if (/^\$\{(?:[\w.-]+|file:[^:{}]{1,200})\}$/.test(written)) return `the value of ${written}`;
  return /^[\p{L}\d.,_+%-]{1,16}(?: \p{L}{1,12})?$/u.test(written) ? `"${written}"` : 'the value';
}

function complaint(issue: z.core.$ZodIssue, { kind }: Shape): string {
  if (issue.code === 'too_big') return `must be at most ${issue.maximum}`;
  if (issue.code === 'invalid_format' && issue.format === 'url') return 'must be an http:// or https:// URL';
  if (issue.code !== 'too_small') return issue.message;
  if (kind === 'list') return 'must not be empty';
  return `must be at least ${issue.minimum}${kind === 'text' ? ' characters long' : ''}`;
}
