import { randomBytes } from 'node:crypto';

/** Ids that differ between replicas and restarts, and cost no randomness for each request. */
export function requestIds(): () => string {
  const prefix = `${randomBytes(5).toString('hex')}-`;
  let count = 0;
  return () => prefix + ++count;
}
