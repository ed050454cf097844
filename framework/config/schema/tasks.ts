import { z } from 'zod';
import { bytes, count, duration, flag } from './values.ts';

export const tasksSchema = z
  .object({
    ttl: duration('How long a task may run and is kept, from its creation.', 1).default(3_600_000),
    poll_interval: duration('How often clients are asked to poll.', 1).default(1000),
    lease: duration('A replica that is silent for this long loses its tasks.', 100).default(15_000),
    max_attempts: count(
      'Runs of a task with `restart`. Those that a drain hands over do not count.',
      1,
    ).default(3),
    max: count('Tasks that are kept, ended ones included, over all replicas.', 1).default(10_000),
    max_per_caller: count('The same for one caller, on a service with `auth`.', 1).default(1000),
    max_bytes: bytes('What those tasks hold. Above this, new ones are refused.').default(128 * 1024 * 1024),
    max_running: count('Tasks running on one replica, up to half of `max_calls`.', 1).default(500),
    max_running_per_caller: count('The same for one caller, on a service with `auth`.', 1).default(100),
    max_request_size: bytes('The call that a task with `restart` keeps. A larger one is refused.').default(
      1024 * 1024,
    ),
    max_result_size: bytes("The JSON of a task's result. A larger one is a tool error.").default(1024 * 1024),
    tools: z
      .object({
        enabled: flag('Add `task_status` and `task_cancel`.').default(false),
        wait: duration(
          'How long a call without `restart` waits for its result before it gets the id. `task_status` waits as long.',
          0,
        ).default(10_000),
      })
      .prefault({})
      .meta({
        description: 'Plain tools for clients that have no tasks.',
        ifSingle: 'To add them, write { enabled: true }.',
      }),
  })
  .meta({
    description: 'Tool calls that run as tasks.',
    whenEmpty: {},
    ifSingle: 'Write {} for the defaults. To make a tool a task, set `task: true` on it under `tools`.',
  });

export type TasksConfig = z.output<typeof tasksSchema>;

export const taskPolicySchema = z
  .object({
    required: flag('Refuse a client that cannot have a task.').optional(),
    ttl: duration('Replaces `mcp.tasks.ttl`.', 1).optional(),
    restart: flag('Another replica may run it again.').optional(),
  })
  .describe('Run its calls as tasks.');
