import type { Context } from './context.ts';

/** Runs the rest of the chain, with a changed request if one is given. */
export type Next = (request?: unknown) => Promise<unknown>;

/** Wraps a call on any protocol. It returns the result of `next`, or its own, or throws. */
export type Filter = (ctx: Context, request: unknown, next: Next) => unknown;

/** A filter under the name that the file lists it by. */
export class NamedFilter {
  constructor(
    readonly name: string,
    readonly filter: Filter,
    /** Whether it is listed under `server` or `client`. */
    readonly side: 'server' | 'client',
  ) {}
}

export function defineFilter(
  name: string,
  filter: Filter,
  side: 'server' | 'client' = 'server',
): NamedFilter {
  if (typeof name !== 'string' || typeof filter !== 'function') {
    throw new TypeError('defineFilter takes a name, then a function (ctx, request, next).');
  }
  return new NamedFilter(name, filter, side);
}

/** Runs `filters` around `last`, the first of them outermost. */
export function runFilters(
  filters: readonly Filter[],
  ctx: Context,
  request: unknown,
  last: (request: unknown) => Promise<unknown>,
  index = 0,
): Promise<unknown> {
  const filter = filters[index];
  if (filter === undefined) return last(request);
  let called = false;
  const next: Next = (changed = request) => {
    if (called) return Promise.reject(new Error('A filter called next() twice.'));
    called = true;
    return runFilters(filters, ctx, changed, last, index + 1);
  };
  try {
    return Promise.resolve(filter(ctx, request, next));
  } catch (error) {
    return Promise.reject(error);
  }
}
