import { setTimeout as sleep } from 'node:timers/promises';
import { RpcError, Service, Tool } from 'mcp-berth';
import { z } from 'zod';

/** Every secret in these tests contains it. */
export const MARKER = 'm4rker';
export const FILE_SECRET = `${MARKER}-from-the-file`;
export const SECRET_SETTINGS = { settings: { db_password: FILE_SECRET } };

const Anything = z.looseObject({});

@Service()
export class Shop {
  @Tool({ description: 'Gives its arguments back', input: Anything, redact: ['card'] })
  echo(args: object) {
    return args;
  }

  @Tool({ input: z.object({ ms: z.number().describe('How long to wait') }) })
  async wait({ ms }: { ms: number }) {
    await sleep(ms);
    return 'done';
  }

  @Tool({ input: z.looseObject({ why: z.string() }) })
  refuse({ why }: { why: string }) {
    throw new RpcError(409, why);
  }

  @Tool({ input: Anything })
  crash() {
    const cause = new Error(`no answer from postgres://shop:${MARKER}-in-a-url@db/orders`);
    throw new Error(`the ledger refused ${FILE_SECRET}`, { cause });
  }
}
