// Replicas of different builds on one Redis. Each runs the release's own test/cluster/probe.ts.
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { stringify } from 'yaml';
import { TOKENS } from '../cluster/group.ts';
import { readJournal } from '../cluster/journal.ts';
import { project } from '../support/berth.ts';
import { startRedis, type RedisServer } from '../support/redis.ts';
import { until } from '../support/until.ts';
import type { Build } from './builds.ts';

const config = (mcp: object, tools?: object) =>
  stringify({
    server: {
      app: 'test',
      server: '${GROUP:-pair}',
      service: [
        {
          name: 'main',
          ip: '127.0.0.1',
          port: 0,
          protocol: 'http_no_protocol',
          modules: ['${PROBE}'],
          auth: { tokens: Object.entries(TOKENS).map(([name, token]) => ({ name, token })) },
          tools: { limited: { rate_limit: { calls: 4, per: '10m' } }, ...tools },
          mcp: { state_key: '${STATE_KEY:-}', ...mcp },
        },
      ],
    },
    plugins: { store: { redis: { url: '${REDIS_URL}', timeout: '10s' } } },
  });

export class Pair {
  redis: RedisServer;
  /** The endpoints of replicas 0 and 1. */
  a: string;
  b: string;
  readonly #folder = project({
    'mcp_config.yaml': config({}),
    'wait.yaml': config({ ask_mode: 'wait' }),
    'tasks.yaml': config(
      { tasks: { lease: 1000 } },
      { hold: { task: true }, confirm: { task: { restart: true } } },
    ),
    journal: '',
  });
  readonly #journal = join(this.#folder, 'journal');

  /** Starts one more replica. */
  add(build: Build, replica: number, env: Record<string, string> = {}, file = 'mcp_config.yaml') {
    return build.serve(join(this.#folder, file), {
      PROBE: join(build.programs, 'test/cluster/probe.ts'),
      REPLICA: replica,
      JOURNAL: this.#journal,
      REDIS_URL: this.redis.url,
      ...env,
    });
  }

  /** The replicas on which this happened, once for each time. */
  journal(event: string, tag: string) {
    return readJournal(this.#journal, event, tag);
  }

  happened(event: string, tag: string) {
    return until(() => this.journal(event, tag).length > 0);
  }

  release(tag: string) {
    appendFileSync(this.#journal, `released ${tag} -1\n`);
  }
}

/** A pair for the tests of one `describe`. */
export function usePair(first: Build, second: Build) {
  const pair = new Pair();
  const replicas: Awaited<ReturnType<Build['serve']>>[] = [];
  beforeAll(async () => {
    pair.redis = await startRedis();
    replicas.push(await pair.add(first, 0), await pair.add(second, 1));
    [pair.a, pair.b] = replicas.map(({ url }) => url);
  }, 60_000);
  afterAll(async () => {
    for (const { child } of replicas) child.kill('SIGKILL');
    await pair.redis?.close();
  });
  return pair;
}
