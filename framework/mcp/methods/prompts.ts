import { Content, type Message } from '../../method/content.ts';
import type { ServedMethod } from '../../method/served-method.ts';
import { blockFor } from '../content-blocks.ts';
import { unknownName } from '../errors.ts';
import type { Params } from '../messages.ts';
import type { Revision } from '../revisions.ts';
import type { Handler } from './handler.ts';

export const getPrompt: Handler = {
  target: (catalog, { name }) => catalog.methods.find('prompt', name),
  run(operation, params: Params) {
    const prompt = operation.call.target as ServedMethod | undefined;
    if (prompt === undefined) throw unknownName('prompt', params['name']);
    return operation.invoke(prompt, params['arguments'], (value) => ({
      description: prompt.definition.description,
      messages: promptMessages(value, operation.revision),
    }));
  },
};

function promptMessages(value: unknown, revision: Revision): object[] {
  const messages = (Array.isArray(value) ? value : [{ role: 'user', content: value }]) as Message[];
  return messages.flatMap(({ role, content }) => {
    if (
      (role !== 'user' && role !== 'assistant') ||
      (typeof content !== 'string' && !(content instanceof Content))
    ) {
      throw new TypeError('A prompt returns a string, Content, or a list of { role, content }.');
    }
    return Content.of(content).blocks.map((block) => ({ role, content: blockFor(block, revision) }));
  });
}
