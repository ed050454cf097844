import type { ServedMethod } from '../../method/served-method.ts';
import { unknownName } from '../errors.ts';
import { toolResult } from '../results.ts';
import type { Handler } from './handler.ts';

export const callTool: Handler = {
  target: (catalog, { name }) => catalog.methods.find('tool', name),
  run(operation, args) {
    const tool = operation.call.target as ServedMethod | undefined;
    if (tool === undefined) throw unknownName('tool', operation.request.params['name']);
    return operation.invoke(tool, args);
  },
  encode: ({ call, revision }, value) => toolResult(value, call.target as ServedMethod | undefined, revision),
};
