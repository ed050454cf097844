/** The part of a backend's `target` before `://`. */
export class Scheme {
  constructor(
    readonly name: string,
    /** Gives the nodes, as `host:port`, for what follows `://`. */
    readonly resolve: (endpoint: string) => readonly string[] | Promise<readonly string[]>,
  ) {}
}
