import type { ServedMethod } from '../../method/served-method.ts';
import { unknownName } from '../errors.ts';
import type { Params } from '../messages.ts';
import { promptMessages } from '../results.ts';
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
