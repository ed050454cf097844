// The manual's test of a restart, with a Redis of its own.
import { beforeAll } from '@jest/globals';
import { useRedis } from './support.ts';

const redis = useRedis();
beforeAll(() => void (process.env.REDIS_URL = redis().url));

await import('../../docs/examples/durable/restart.spec.ts');
