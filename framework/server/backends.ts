import type { Assembly } from './assembly.ts';

export async function attachBackends(assembly: Assembly): Promise<void> {
  if (assembly.file.config.client.service.length === 0) return;
  assembly.problems.push(
    assembly.file.problem(['client'], 'backends cannot be called in this build', 'Remove them.', 'warning'),
  );
}
