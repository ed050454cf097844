// The kinds of value that the file holds. The reader is guided by their metadata:
//   unit      'ms' also takes `1s` and `1m30s`; 'bytes' also takes `4MiB` and `8M`
//   secret    masked wherever the configuration is shown
//   critical  an unset ${VARIABLE} in it or below it is an error, not a warning
//   closed    an unknown key in it or below it is an error, not a warning
//   closedIf  it is closed if this holds of what is written there
//   goOnly    accepted so that a trpc_go.yaml loads, and without effect here
//   restart   a reload cannot change it, nor what is below it unless that says false
//   ownToReplica  replicas may differ in it, so the hash of the configuration leaves it out
//   whenEmpty the value of a key that is written with nothing after it, which otherwise counts as absent
//   ifList    the fix for a list that is written where one value is wanted
//   ifSingle  the fix for one value that is written where a list or mapping is wanted
//   verbatim  an empty text is a value, and nothing at all is an error
//   aliases   other spellings of a choice
//   builtIn   the keys of a plugin that a user's may replace. The section is read as free, and by these if ours is used
//   fallback  stands in, with a warning, for a choice that is not known, as it does in tRPC-Go
import { z } from 'zod';

export const text = (description: string) => z.string().meta({ description });
export const critical = (description: string) => z.string().meta({ description, critical: true });
export const secret = (description: string) => z.string().meta({ description, critical: true, secret: true });
export const flag = (description: string) => z.boolean().meta({ description });
export const count = (description: string, least = 0) => z.int().min(least).meta({ description });
export const names = (description: string) => z.array(z.string()).meta({ description });
export const port = (description: string) => z.int().min(0).max(65_535).meta({ description, critical: true });
export const bytes = (description: string, least = 1) =>
  z.int().min(least).meta({ description, unit: 'bytes' });
export const duration = (description: string, least = Number.MIN_SAFE_INTEGER) =>
  z.int().min(least).meta({ description, unit: 'ms' });

export const needsRestart = <Schema extends z.ZodType>(schema: Schema): Schema =>
  schema.meta({ restart: true });
export const ownToReplica = <Schema extends z.ZodType>(schema: Schema): Schema =>
  schema.meta({ ownToReplica: true });
/** Where a replica listens. */
export const ownAddress = <Schema extends z.ZodType>(schema: Schema): Schema =>
  needsRestart(ownToReplica(schema));

/** One value, or a list of them. It stays in the form in which it was written. */
export const oneOrMore = <Item extends z.ZodString | z.ZodObject>(item: Item, description: string) =>
  z.union([item, z.array(item).min(1, 'must not be empty')]).meta({ description });

/** `true`, `false`, or a mapping of options. It stays in the form in which it was written. */
export const flagOr = <Options extends z.ZodObject>(options: Options, description: string) =>
  z.union([z.boolean(), options]).meta({ description });

/** Keys of tRPC-Go that mean nothing on Node. They are left out of the static type. */
export function goOnly(...keys: string[]): Record<never, never> {
  return Object.fromEntries(keys.map((key) => [key, z.unknown().optional().meta({ goOnly: true })]));
}
