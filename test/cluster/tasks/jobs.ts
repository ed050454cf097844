// The service that the replicas run for tasks. A job follows the steps in its arguments, and leaves a trail.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Context, Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { Trail, type Entry } from './trail.ts';

const Job = z.object({
  tag: z.string(),
  /** A step waits for its gate and its time, inside an effect if it names one. Or it asks for a colour. */
  steps: z.array(
    z.object({ gate: z.string(), ms: z.number(), effect: z.string(), ask: z.string() }).partial(),
  ),
  /** It goes on after its signal has aborted. */
  deaf: z.boolean().optional(),
});
type Job = z.infer<typeof Job>;
export type Step = Job['steps'][number];

const Colour = z.object({ colour: z.string() });
const Report = z.object({ tag: z.string(), pid: z.number(), values: z.record(z.string(), z.string()) });

const trail = new Trail(process.env.JOURNAL);
const gates = new Map<string, Promise<void>>();

/** A gate is opened for all, or for one process. */
function opened(gate: string) {
  const watch = async () => {
    while (!trail.isOpen(gate) && !trail.isOpen(`${gate}-for-${process.pid}`))
      await sleep(10, undefined, { ref: false });
  };
  if (!gates.has(gate)) gates.set(gate, watch());
  return gates.get(gate);
}

async function work({ tag, steps, deaf }: Job, ctx: Context) {
  const { pid } = process;
  const note = (event: Entry['event'], key?: string, value?: string) =>
    trail.write({ event, tag, key, value, replica: Number(process.env.REPLICA), pid, at: Date.now() });
  const aborted = once(ctx.signal, 'abort').then(() => note('aborted'));
  const wait = async ({ gate, ms }: Step) => {
    if (gate) await Promise.race(deaf ? [opened(gate)] : [opened(gate), aborted]);
    if (ms) await sleep(ms);
    if (!deaf) ctx.signal.throwIfAborted();
  };

  const values: Record<string, string> = {};
  note('ran');
  try {
    for (const [done, step] of steps.entries()) {
      const { effect, ask } = step;
      ctx.progress(done, steps.length, `Step ${done} on ${pid}`);
      if (ask) {
        const { content } = await ctx.elicit({ key: ask, message: `Which colour, ${tag}?`, schema: Colour });
        note('answered', ask, (values[ask] = content.colour));
      } else if (effect) {
        values[effect] = await ctx.once(effect, async () => {
          const value = randomUUID();
          note('began', effect, value);
          await wait(step);
          note('ended', effect, value);
          return value;
        });
        note('kept', effect, values[effect]);
      } else await wait(step);
    }
    return { tag, pid, values };
  } finally {
    note('left');
  }
}

@Service()
export class Jobs {
  @Tool({ description: 'May run again.', input: Job, output: Report, task: { restart: true } })
  durable(job: Job, ctx: Context) {
    return work(job, ctx);
  }

  @Tool({ description: 'Ends with its replica.', input: Job, output: Report, task: true })
  fragile(job: Job, ctx: Context) {
    return work(job, ctx);
  }
}
