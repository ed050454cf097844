// Users' modules are not type-checked when they load, and a misspelt `scopes` would serve a tool to everyone.
import { types } from 'node:util';
import { isObject } from '../codec/json.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { checkApp } from './app-options.ts';
import type { MethodDefinition, OptionsByKind, TaskOptions } from './definition.ts';

type Options = OptionsByKind & { service: { name?: string } };

/** RFC 6749's scope-token. */
const SCOPE = /^[!#-[\]-~]+$/;

const text = (value: unknown): string | undefined => (typeof value === 'string' ? undefined : 'a string');
const callable = (value: unknown): string | undefined =>
  typeof value === 'function' ? undefined : 'a function';
const predicate = (value: unknown): string | undefined =>
  typeof value === 'function' && !types.isAsyncFunction(value) ? undefined : 'a function that is not async';
const askMode = (value: unknown): string | undefined =>
  value === 'replay' || value === 'wait' ? undefined : "'replay' or 'wait'";
const stream = (value: unknown): string | undefined =>
  ['requests', 'replies', 'both'].includes(value as string) ? undefined : "'requests', 'replies' or 'both'";
const flag = (value: unknown): string | undefined =>
  typeof value === 'boolean' ? undefined : 'true or false';
const task = (value: unknown): string | undefined =>
  isObject(value) || !flag(value) ? undefined : 'true, false or an object of options';
const ttl = (value: unknown): string | undefined =>
  Number.isSafeInteger(value) && (value as number) > 0 ? undefined : 'a whole number of milliseconds above 0';
const checkedLater = (): undefined => undefined;
const listOf =
  (pattern: RegExp, expected: string) =>
  (value: unknown): string | undefined =>
    Array.isArray(value) && value.every((item) => typeof item === 'string' && pattern.test(item))
      ? undefined
      : expected;

/** Returns what was expected, if the value is not that. */
type Check = (value: unknown) => string | undefined;

const COMMON = {
  name: text,
  description: text,
  input: checkedLater,
  scopes: listOf(SCOPE, 'a list of names without spaces or quotes'),
  visible: predicate,
  redact: listOf(/./, 'a list of field names'),
};
const SHOWN = { title: text, icons: checkedLater, meta: checkedLater, askMode };
const METHOD = { ...COMMON, output: checkedLater, strict: checkedLater };
const PROMPT = { ...COMMON, ...SHOWN, complete: checkedLater };

const CHECKS: { [K in keyof Options]: Record<keyof Options[K], Check> } = {
  service: { name: text },
  method: { ...METHOD, stream },
  tool: { ...METHOD, ...SHOWN, annotations: checkedLater, app: checkedLater, task },
  prompt: PROMPT,
  resource: {
    ...PROMPT,
    uri: text,
    mimeType: text,
    list: callable,
    watchable: (value) => (value === true || !callable(value) ? undefined : 'true or a function'),
    annotations: checkedLater,
    cache: checkedLater,
  },
};

const TASK: Record<keyof TaskOptions, Check> = { required: flag, ttl, restart: flag, manual: flag };

function checkEach(known: Record<string, Check>, options: object, label: string): void {
  const checks = new Map(Object.entries(known));
  for (const [key, value] of Object.entries(options)) {
    const check = checks.get(key);
    if (!check) throw new TypeError(`${label} has no option "${key}". ${chooseFrom(key, checks.keys())}`);
    const expected = value === undefined ? undefined : check(value);
    if (expected) throw new TypeError(`The option "${key}" of ${label} must be ${expected}.`);
  }
}

/** Throws for an option that its kind does not have, or of the wrong type. */
export function checkOptions(kind: keyof Options, options: object, label: string): void {
  checkEach(CHECKS[kind], options, label);
  if ('task' in options && isObject(options.task)) checkEach(TASK, options.task, `the task of ${label}`);
  const { app, uri, list } = options as Options['tool'] & Options['resource'];
  if (app !== undefined) checkApp(app, label);
  if (list && !uri?.includes('{'))
    throw new TypeError(
      `${label} has a fixed uri, which is listed as it is. Remove "list", or write a {variable}.`,
    );
}

/** Throws for a definition that lacks a part, or whose options its decorator would refuse. */
export function checkDefinition(definition: MethodDefinition, index: number): void {
  const { kind, run, group, origin, key, ...options } = { ...definition };
  const { name } = options;
  if (typeof name !== 'string') throw new TypeError(`The definition at index ${index} needs a name.`);
  const kinds = Object.keys(CHECKS).filter((known) => known !== 'service');
  if (!kinds.includes(kind)) throw new TypeError(`"${name}" needs a kind: one of ${kinds.join(', ')}.`);
  const label = `The ${kind} "${name}"`;
  if (typeof run !== 'function') throw new TypeError(`${label} needs a function run(args, ctx).`);
  if (kind === 'resource' && !('uri' in options && options.uri)) throw new TypeError(`${label} needs a uri.`);
  if (![group, origin].every((value) => value === undefined || typeof value === 'string'))
    throw new TypeError(`${label} has a group or an origin that is not a string.`);
  if (key !== undefined && !Array.isArray(key)) throw new TypeError(`${label} has a key that is not a list.`);
  checkOptions(kind, options, `the ${kind} "${name}"`);
}
