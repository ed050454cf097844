import { TASKS_EXTENSION } from '../../../transport/mcp/revisions.ts';
import type { Endpoint } from '../../endpoint.ts';
import type { Handler } from '../../methods/handler.ts';
import type { Operation } from '../../operation.ts';
import { TaskSubscriptions } from './pushes.ts';
import { TaskReaders } from './readers.ts';
import { cancelTask, canList, getTask, listTasks, updateTask } from './requests.ts';
import { TaskResults } from './result.ts';

/** What tasks add to an endpoint's protocol, in both forms. */
export class TaskWire {
  /** The requests besides those of `methods/table.ts`. */
  readonly methods: ReadonlyMap<string, Handler>;
  readonly readers: TaskReaders;
  readonly results: TaskResults;
  readonly subscriptions = new TaskSubscriptions();

  constructor(endpoint: Endpoint) {
    this.readers = new TaskReaders(endpoint);
    this.results = new TaskResults(endpoint);
    this.methods = new Map([
      ['tasks/get', getTask],
      ['tasks/update', updateTask],
      ['tasks/cancel', cancelTask],
      ['tasks/list', listTasks],
      ['tasks/result', this.results.handler],
    ]);
  }

  /** Adds tasks to the server's other capabilities. */
  declare(others: { extensions?: object }, operation: Operation): object {
    const { stateless, coreTasks } = operation.revision;
    if (stateless) return { ...others, extensions: { ...others.extensions, [TASKS_EXTENSION]: {} } };
    if (!coreTasks) return others;
    const list = canList(operation) ? {} : undefined;
    return { ...others, tasks: { requests: { tools: { call: {} } }, cancel: {}, list } };
  }
}
