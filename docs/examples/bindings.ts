// docs/examples/bindings.ts
import { open, type FileHandle } from 'node:fs/promises';
import { ContainerModule, inject, injectable, postConstruct, preDestroy } from 'inversify';
import { Service, Tool } from 'mcp-berth';

interface Journal {
  write(line: string): Promise<void>;
}

@injectable()
class FileJournal implements Journal {
  #file!: FileHandle;

  @postConstruct()
  async start() {
    this.#file = await open('journal.log', 'a');
  }

  @preDestroy()
  async stop() {
    await this.#file.close();
  }

  write(line: string) {
    return this.#file.appendFile(`${line}\n`);
  }
}

export const bindings = new ContainerModule(({ bind }) => {
  bind('journal').to(FileJournal);
});

@Service()
export class Bell {
  constructor(@inject('journal') private readonly journal: Journal) {}

  @Tool({ description: 'Ring the bell' })
  async ring() {
    await this.journal.write('rung');
  }
}
