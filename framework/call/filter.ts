import { chooseFrom } from '../errors/suggest.ts';
import type { RunningCall } from './call.ts';
import type { Context } from './context.ts';
import { MCP_METHODS, type McpCalls } from './mcp-calls.ts';

/** Runs the rest of the chain, with a changed request if one is given. */
export type Next = (request?: unknown) => Promise<unknown>;

/** Wraps a call on any protocol. It returns the result of `next`, or its own, or throws. */
export type Filter = (ctx: Context, request: unknown, next: Next) => unknown;

/** A filter whose request and result are known. */
export type TypedFilter<Request = any, Result = any> = (
  ctx: Context,
  request: Request,
  next: (request?: unknown) => Promise<Result>,
) => unknown;

/** An MCP method, `route` for plain HTTP handlers, or `rpc` for the calls of any other protocol. */
type CallName = keyof McpCalls | 'route' | 'rpc';

const CALL_NAMES: readonly CallName[] = [...MCP_METHODS, 'route', 'rpc'];

export interface FilterOptions<On extends CallName = CallName> {
  /** The calls that it runs for. Without it, that is all, but for a transactional filter no ping, notification or listen. */
  on?: On | readonly On[];
  /** `next()` settles once the method has really ended, and resolves only with the success that the caller is sent. */
  transactional?: boolean;
}

/** A filter under the name that the file lists it by. */
export class NamedFilter {
  constructor(
    readonly name: string,
    readonly filter: Filter,
    /** Whether it is listed under `server` or `client`. */
    readonly side: 'server' | 'client',
  ) {}
}

export function defineFilter<Method extends keyof McpCalls>(
  name: string,
  filter: TypedFilter<McpCalls[Method]['request'], McpCalls[Method]['result']>,
  options: FilterOptions<Method> & { on: unknown },
): NamedFilter;
export function defineFilter(
  name: string,
  filter: Filter,
  sideOrOptions?: 'server' | 'client' | FilterOptions,
): NamedFilter;
export function defineFilter(
  name: string,
  filter: TypedFilter,
  third: 'server' | 'client' | FilterOptions = 'server',
): NamedFilter {
  if (typeof name !== 'string' || typeof filter !== 'function') {
    throw new TypeError('defineFilter takes a name, then a function (ctx, request, next).');
  }
  if (third === 'server' || third === 'client') return new NamedFilter(name, filter, third);
  checkFilterOptions(third, `The filter "${name}"`);
  return new NamedFilter(name, withOptions(filter, third), 'server');
}

/** Users' modules are not type-checked when they load, and a misspelt `transactional` would corrupt data. */
export function checkFilterOptions(options: FilterOptions, label: string): void {
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`${label} takes 'server', 'client' or { on, transactional }.`);
  const { on, transactional = false, ...others } = options;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined)
    throw new TypeError(
      `${label} has no option "${unknown}". ${chooseFrom(unknown, ['on', 'transactional'])}`,
    );
  if (typeof transactional !== 'boolean')
    throw new TypeError(`${label} needs true or false as transactional.`);
  const methods = on === undefined ? CALL_NAMES : [on].flat();
  if (methods.length === 0) throw new TypeError(`${label} has an empty list as "on", so it would never run.`);
  for (const method of methods) {
    if (!CALL_NAMES.includes(method))
      throw new TypeError(`${label} cannot be on "${method}". ${chooseFrom(`${method}`, CALL_NAMES)}`);
  }
}

function withOptions(filter: Filter, { on, transactional }: FilterOptions): Filter {
  const run: Filter = transactional
    ? (ctx, request, next) => {
        const { lifetime, kind, followsTask } = ctx as Partial<RunningCall>;
        // A test may call the filter with a context of its own.
        if (lifetime === undefined) return filter(ctx, request, next);
        // The task may hold the connection that this call would wait for.
        if (followsTask) return next();
        // An idle stream would keep its transaction for hours, and a cancellation must not queue for one.
        return on === undefined && kind !== 'work' ? next() : lifetime.transact(filter, request, next);
      }
    : filter;
  if (on === undefined) return run;
  const names: readonly string[] = [on].flat();
  const methods = new Set<string>(MCP_METHODS.filter((method) => names.includes(method)));
  const applies = ({ protocol, method }: Context): boolean =>
    protocol === 'mcp'
      ? methods.has(method)
      : names.includes(protocol === 'http_no_protocol' ? 'route' : 'rpc');
  return (ctx, request, next) => (applies(ctx) ? run(ctx, request, next) : next());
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
