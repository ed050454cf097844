import type { RunningCall } from '../../call/call.ts';
import type { IncomingRequest } from '../../call/request.ts';
import { tasksSchema, type TasksConfig } from '../../config/schema/tasks.ts';
import { Code, frameworkError } from '../../errors/rpc-error.ts';
import type { Endpoint } from '../endpoint.ts';
import { TaskRecords } from './records.ts';
import { planOf } from './task-operation.ts';
import type { Lease, NewTask } from './task.ts';
import { TaskWire } from './wire/wire.ts';

const DEFAULTS = tasksSchema.parse({});

/** An endpoint's tasks. */
export class Tasks {
  readonly wire: TaskWire;
  readonly planOf = planOf;
  readonly records: TaskRecords;

  constructor(readonly endpoint: Endpoint) {
    this.wire = new TaskWire(endpoint);
    this.records = new TaskRecords(endpoint.service.store, endpoint.service.name);
  }

  configOf(generation: IncomingRequest['generation']): TasksConfig {
    return generation.config.mcp?.tasks ?? DEFAULTS;
  }

  async begin(_task: NewTask, _call: RunningCall): Promise<Lease> {
    throw frameworkError(Code.System, 'This store cannot keep tasks.');
  }
}
