// Runs the official suite, and reads what it found.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { berth, project, ROOT } from '../support/berth.ts';
import { currentNode, npmPackage, run } from '../support/programs.ts';

export const RUN_TIMEOUT = 300_000;

export interface Check {
  id: string;
  status: 'SUCCESS' | 'INFO' | 'WARNING' | 'SKIPPED' | 'FAILURE';
  errorMessage?: string;
}

export async function installSuite() {
  const node = await currentNode('The conformance suite', '22');
  const folder = await npmPackage(join(ROOT, 'test/conformance/suite'), '@modelcontextprotocol/conformance');
  const program = ['--import', join(ROOT, 'test/conformance/loopback.mjs'), join(folder, 'dist/index.js')];
  return {
    /** The scenarios for a server of this revision, with those of the tasks extension apart. */
    scenarios(revision: string): { scored: string[]; unscored: string[]; tasks: string[] } {
      const lists = parse(readFileSync(join(folder, `requirements/${revision}.yaml`), 'utf8'));
      const rest = lists.not_scored.filter(({ leg }) => leg === 'server').map(({ scenario }) => scenario);
      const tasks = rest.filter((scenario) => scenario.startsWith('tasks-'));
      return { scored: lists.server, unscored: rest.filter((scenario) => !tasks.includes(scenario)), tasks };
    },

    async run(args: string[]) {
      const results = project({});
      const outcome = await run(node, [...program, ...args, '--output-dir', results], {
        timeout: RUN_TIMEOUT,
      });
      const checks = new Map<string, Check[]>();
      for (const path of readdirSync(results, { recursive: true, encoding: 'utf8' })) {
        const scenario = /^(?:server-)?(.+)-\d{4}-\d\d-\d\dT.*checks\.json$/.exec(path)?.[1];
        if (scenario) checks.set(scenario, JSON.parse(readFileSync(join(results, path), 'utf8')));
      }
      const checksOf = (scenario: string) => checks.get(scenario) ?? [];
      /** The suite passes a scenario that warns or skips. Here those count against it, as does checking nothing. */
      const faultsOf = (scenario: string): (Partial<Check> & { scenario: string })[] => {
        const all = checksOf(scenario);
        const faults = all.filter(({ status }) => status !== 'SUCCESS' && status !== 'INFO');
        if (faults.length > 0) return faults.map((check) => ({ scenario, ...check }));
        return all.some(({ status }) => status === 'SUCCESS')
          ? []
          : [{ scenario, id: 'nothing was checked' }];
      };
      return { outcome, checksOf, faultsOf };
    },
  };
}

export type Suite = Awaited<ReturnType<typeof installSuite>>;
export type Findings = Awaited<ReturnType<Suite['run']>>;

/** Serves a file of this folder, and gives its MCP endpoint. */
export async function serve(
  file: string,
  env: Record<string, string> = {},
  overlay?: string,
): Promise<string> {
  const args = ['serve', '--conf', file, ...(overlay ? ['--overlay', overlay] : [])];
  const server = berth(args, { cwd: join(ROOT, 'test/conformance'), env });
  return (await server.printed(/(?<=Streamable HTTP: )\S+(?=\n)/))[0];
}
