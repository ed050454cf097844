// The tools that the scenarios of the tasks extension call.
import { setTimeout as sleep } from 'node:timers/promises';
import { Context, RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

const Name = z.object({ name: z.string() });
const Compute = z.object({ seconds: z.number(), label: z.string() });
const File = z.object({ filename: z.string() });
const Confirm = z.object({ confirm: z.boolean() });

@Service()
export class Jobs {
  @Tool({ description: 'Greets at once.', input: Name })
  greet({ name }: z.infer<typeof Name>) {
    return `Hello, ${name}!`;
  }

  @Tool({ name: 'slow_compute', description: 'Takes its time.', input: Compute, task: true })
  async compute({ seconds, label }: z.infer<typeof Compute>, { signal }: Context) {
    await sleep(seconds * 1000, undefined, { signal });
    return `Computed ${label}.`;
  }

  @Tool({ name: 'failing_job', description: 'Ends in an error of its own.', task: { required: true } })
  async failing() {
    await sleep(1000);
    throw new RpcError(1001, 'The job failed.');
  }

  @Tool({ name: 'protocol_error_job', description: 'Ends in a JSON-RPC error.', task: true })
  broken() {
    throw new RpcError(-32603, 'The job broke down.');
  }

  @Tool({ name: 'confirm_delete', description: 'Asks once it is a task.', input: File, task: true })
  async remove({ filename }: z.infer<typeof File>, ctx: Context) {
    const answer = await ctx.elicit({ message: `Delete ${filename}?`, schema: Confirm });
    return answer.action === 'accept' && answer.content.confirm ? `Deleted ${filename}.` : 'Kept it.';
  }

  @Tool({ name: 'multi_input', description: 'Asks two things at once.', task: true })
  async both(_: unknown, ctx: Context) {
    const answers = await Promise.all([
      ctx.elicit({ message: 'What is your name?', schema: Name }),
      ctx.elicit({ message: 'Go ahead?', schema: Confirm }),
    ]);
    return JSON.stringify(answers);
  }

  @Tool({
    name: 'test_tool_with_task',
    description: 'Asks, and then becomes a task.',
    task: { required: true, manual: true },
  })
  async askFirst(_: unknown, ctx: Context) {
    const answer = await ctx.elicit({ key: 'user_name', message: 'What is your name?', schema: Name });
    if (answer.action !== 'accept') return 'Nobody was greeted.';
    await ctx.detach();
    return `Hello, ${answer.content.name}!`;
  }
}
