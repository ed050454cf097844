/** Returns the nodes, as `host:port`, for what follows `://`. It is asked for each call, so it should keep its answer. */
type Resolver = (endpoint: string) => readonly string[] | Promise<readonly string[]>;

/** The part of a backend's `target` before `://`. */
export class Scheme {
  constructor(
    readonly name: string,
    readonly resolve: Resolver,
  ) {}
}

/** A scheme, to export from a module or pass to a plugin's `addScheme`. */
export function defineScheme(name: string, resolve: Resolver): Scheme {
  if (typeof name !== 'string' || typeof resolve !== 'function') {
    throw new TypeError('defineScheme takes a name, then a function that gives the nodes of an endpoint.');
  }
  return new Scheme(name, resolve);
}
