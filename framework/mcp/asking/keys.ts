// How questions and their answers are named in 2026-07-28.
import type { AskOptions } from '../../call/context.ts';
import { isObject } from '../../codec/json.ts';
import { invalidParams } from '../../transport/mcp/errors.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Question } from './questions.ts';
import { digestOf } from './request-state.ts';

/** The keys of one run of a method. */
export class QuestionKeys {
  readonly #used = new Set<string>();

  /** `open` may hold keys that were not named here. */
  name(
    { method, params }: Question,
    options: AskOptions,
    open?: ReadonlyMap<string, unknown>,
  ): { key: string; digest: string } {
    const digest = digestOf([method, params]);
    const wanted = options.key ?? `q-${digest.slice(0, 8)}`;
    let key = wanted;
    for (let uses = 2; this.#used.has(key) || open?.has(key); uses++) key = `${wanted}-${uses}`;
    this.#used.add(key);
    return { key, digest };
  }
}

/** The `inputResponses` of a request. Throws if they are not an object. */
export function answersOf(params: Params): Params {
  const answers = params['inputResponses'] ?? {};
  if (!isObject(answers)) throw invalidParams('inputResponses must be an object.');
  return answers;
}

export function answerIn(answers: unknown, key: string): Params | undefined {
  return isObject(answers) && Object.hasOwn(answers, key) && isObject(answers[key])
    ? answers[key]
    : undefined;
}
