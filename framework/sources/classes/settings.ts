import type { Parsed, Schema } from '../../schema/schema.ts';

const SCHEMA = Symbol('settings');

/**
 * The base of a class that holds a service's `settings`, checked by `schema` at startup:
 * `class ShopSettings extends Settings(z.object({ currency: z.string() })) {}`. Inject it like any other class.
 */
export function Settings<S extends Schema>(schema: S): abstract new () => Readonly<Parsed<S>> {
  return class {
    static readonly [SCHEMA] = schema;

    constructor() {
      throw new TypeError(
        `${new.target.name} holds one service's settings, and is made by injection alone. ` +
          'A class that a ContainerModule binds is shared by all services, so it cannot inject settings.',
      );
    }
  } as never;
}

export function settingsSchemaOf(token: unknown): Schema | undefined {
  return typeof token === 'function' ? (token as { [SCHEMA]?: Schema })[SCHEMA] : undefined;
}
