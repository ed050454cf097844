// docs/examples/upstream/digest.ts
import { Backend, Service, Tool, type Context } from 'mcp-berth';
import { z } from 'zod';

class Notes extends Backend('notes') {}

@Service()
export class Digest {
  constructor(private readonly notes: Notes) {}

  @Tool({ description: 'Read all notes at once' })
  async digest(_: unknown, ctx: Context) {
    const titles = await this.notes.call(ctx, 'list', {}, z.array(z.string()));
    const bodies = await Promise.all(
      titles.map((title) => this.notes.call(ctx, 'read', { title }, z.string())),
    );
    return titles.map((title, i) => `${title}: ${bodies[i]}`).join('\n');
  }
}
