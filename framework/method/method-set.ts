import type { Kind } from './definition.ts';
import type { ServedMethod } from './served-method.ts';

/** The methods of a service at one time. It never changes: a source's change makes a new set. */
export class MethodSet {
  /** The tools and `@Method`s: those that RPC protocols serve, and that a policy can name. */
  readonly callable: readonly ServedMethod[];
  readonly #byKind: Record<Kind, Map<string, ServedMethod>> = {
    tool: new Map(),
    resource: new Map(),
    prompt: new Map(),
    method: new Map(),
  };
  readonly #rpcs = new Map<string, ServedMethod>();

  constructor(readonly all: readonly ServedMethod[]) {
    this.callable = all.filter(({ kind }) => isCallable(kind));
    for (const method of all) this.#byKind[method.kind].set(method.name, method);
    for (const method of this.callable) this.#rpcs.set(method.rpcName, method).set(method.name, method);
  }

  ofKind<K extends Kind>(kind: K): ServedMethod<K>[] {
    return this.all.filter((method) => method.kind === kind) as ServedMethod<K>[];
  }

  /** Undefined if it is turned off. A caller who lacks its scopes still finds it, and is told what to ask for. */
  find<K extends Kind>(kind: K, name: unknown): ServedMethod<K> | undefined {
    return ifEnabled(this.#byKind[kind].get(name as string) as ServedMethod<K> | undefined);
  }

  /** A tool or `@Method`, by its RPC name or its declared name. */
  findRpc(name: string): ServedMethod | undefined {
    return ifEnabled(this.#rpcs.get(name));
  }
}

export function isCallable(kind: Kind): boolean {
  return kind === 'tool' || kind === 'method';
}

export function ifEnabled<M extends { enabled: boolean }>(method: M | undefined): M | undefined {
  return method?.enabled ? method : undefined;
}
