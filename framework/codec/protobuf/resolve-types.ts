import type protobufjs from 'protobufjs';
import type { NamespaceBase, ReflectionObject, Root } from 'protobufjs';
import type { Problem } from '../../errors/startup-error.ts';
import { nearest } from '../../errors/suggest.ts';

export type Protobuf = typeof protobufjs;

/** Everything declared in `scope`, at any depth. */
export function declarations(scope: NamespaceBase): ReflectionObject[] {
  return scope.nestedArray.flatMap((each) =>
    'nestedArray' in each ? [each, ...declarations(each as NamespaceBase)] : [each],
  );
}

/**
 * Makes every reference to a type absolute by protoc's rule, innermost scope outwards, and lists those that
 * lead nowhere. Left alone, protobufjs also searches inside sibling scopes and can pick a namesake.
 */
export function resolveTypes(
  protobuf: Protobuf,
  root: Root,
  sources: ReadonlyMap<string, string>,
): Problem[] {
  // Extensions mostly declare options, on descriptors that are not loaded. They are read as unknown fields.
  for (const each of declarations(root)) if (each instanceof protobuf.Field) each.parent?.remove(each);

  const all = declarations(root);
  const types = all.filter((each) => each instanceof protobuf.Type || each instanceof protobuf.Enum);
  const known = new Set(types.map((type) => type.fullName));
  const problems: Problem[] = [];

  const absolute = (name: string, user: ReflectionObject): string => {
    if (Object.hasOwn(protobuf.types.basic, name) || known.has(name)) return name;
    for (let scope: NamespaceBase | null = user.parent; scope; scope = scope.parent) {
      if (known.has(`${scope.fullName}.${name}`)) return `${scope.fullName}.${name}`;
    }
    const file = user.filename ?? user.parent?.filename ?? undefined;
    const guess = nearest(
      name,
      types.flatMap((type) => [type.name, type.fullName.slice(1)]),
    );
    const full = types.find((type) => type.name === guess)?.fullName.slice(1) ?? guess;
    problems.push({
      severity: 'error',
      file,
      line: lineOf(sources.get(file ?? '') ?? '', name, user.name),
      message: `${user.fullName.slice(1)} uses the type "${name}", which is not declared.`,
      fix: full === undefined ? 'Declare it, or import the file that does.' : `Did you mean "${full}"?`,
    });
    return name;
  };

  for (const each of all) {
    if (each instanceof protobuf.Type) {
      for (const field of each.fieldsArray) field.type = absolute(field.type, field);
    } else if (each instanceof protobuf.Service) {
      for (const method of each.methodsArray) {
        method.requestType = absolute(method.requestType, method);
        method.responseType = absolute(method.responseType, method);
      }
    }
  }
  return problems;
}

/** The earliest line whose code has all of `words`. The parser keeps no positions. */
export function lineOf(source: string, ...words: string[]): number | undefined {
  const index = source.split('\n').findIndex((line) => {
    const tokens = line.replace(/\/\/.*/, '').split(/[\s"'(),;<=>]+/);
    return words.every((word) => tokens.includes(word));
  });
  return index < 0 ? undefined : index + 1;
}
