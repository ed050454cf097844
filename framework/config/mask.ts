import { unescape } from 'node:querystring';
import type { z } from 'zod';
import { isSecretKey, maskUrlCredentials, REDACTED } from '../redact/secrets.ts';
import { maskTarget } from '../redact/target.ts';
import { isSetting, maskCommand, secretsInVariable } from './command-secrets.ts';
import type { Config } from './config.ts';
import { secretsOf } from './credential-values.ts';
import type { Place } from './place.ts';
import { fileSchema } from './schema/file.ts';
import { FREE, shapeOf } from './schema/shape.ts';
import { inPieces, type SecretFiles } from './secret-files.ts';

const COMMAND = /^client\.service\[\d+]\.command$/;
const VARIABLE = /^client\.service\[\d+]\.env\.(.+)$/;

/** A copy of the configuration without its secrets, and those secrets. */
export function maskConfig(
  config: Config,
  root: Place,
  files: SecretFiles,
  hideVariables = false,
): { masked: unknown; secrets: string[] } {
  const secrets = new Set(files.values);
  for (const { credentials } of config.client.service)
    for (const secret of credentials ? secretsOf(credentials) : []) secrets.add(secret);

  function mask(value: unknown, schema: z.ZodType, insideSecret: boolean, place: Place | undefined): unknown {
    const shape = shapeOf(schema);
    const secret = insideSecret || shape.secret === true;
    if (Array.isArray(value) && COMMAND.test(place?.key ?? ''))
      return maskArguments(value as string[], place!);
    if (Array.isArray(value))
      return value.map((item, i) => mask(item, shape.rest ?? FREE, secret, place?.children.get(i)));
    if (shape.single) return mask(value, shape.rest!, secret, place);
    if (typeof value === 'object' && value !== null) {
      const namesSecret = isSecretPair(value);
      const entries = Object.entries(value).map(([key, item]) => {
        const field = shape.fields.get(key) ?? shape.rest ?? FREE;
        // The name of a tool, a logger or a plugin is no hint, but that of a value without a schema is.
        const { kind, whenEmpty } = shapeOf(field);
        const hinted =
          kind === 'free' && isSecretKey(key) && (whenEmpty === undefined || typeof item !== 'object');
        // An address that is not written is made from the port.
        const from = place?.children.get(
          key === 'address' && kind === 'text' && !place.has(key) ? 'port' : key,
        );
        return [key, mask(item, field, secret || hinted || (namesSecret && key === 'value'), from)];
      });
      return Object.fromEntries(entries);
    }
    if (secret && value !== '' && (typeof value === 'string' || typeof value === 'number')) {
      const [, variable] = VARIABLE.exec(place?.key ?? '') ?? [];
      if (variable) for (const part of secretsInVariable(variable, String(value))) secrets.add(part);
      // Among a backend's credentials are values such as an API's version, which logs may show.
      else if (!/^client\.service\[\d+]\.credentials\./.test(place?.key ?? '')) secrets.add(String(value));
      return REDACTED;
    }
    if (hideVariables && shape.kind === 'free' && place?.hasVariable) return REDACTED;
    const isFromFile = place !== undefined && place.secrets.length > 0;
    if (typeof value !== 'string') return isFromFile ? REDACTED : value;
    const isAddress = /^(?:client\.service\[\d+]\.target|server\.service\[\d+]\.address)$/.test(
      place?.key ?? '',
    );
    const hide = isAddress ? maskTarget : maskUrlCredentials;
    const masked = hide(value, (found) => found !== REDACTED && secrets.add(found).add(unescape(found)));
    const hidden = files.hideValue(value);
    if (hidden !== value) return hide(hidden);
    return isFromFile ? REDACTED : masked;
  }

  /** Nothing tells what `-k ${KEY}` is, so what a variable gives is taken for a secret unless it is a path or a word. */
  function maskArguments(command: string[], place: Place): string[] {
    const isSecret = (at: number, value: string): boolean => {
      const { hasVariable, secrets: fromFiles } = place.at(at);
      return fromFiles.length > 0 || (hasVariable && at > 0 && !isSetting(value));
    };
    return maskCommand(command, (secret) => secrets.add(secret), isSecret).map((shown) => files.hide(shown));
  }

  return { masked: mask(config, fileSchema, false, root), secrets: [...secrets].flatMap(inPieces) };
}

/** Such as `{ name: Authorization, value: ... }`. */
function isSecretPair({ name, key }: { name?: unknown; key?: unknown }): boolean {
  return [name, key].some((label) => typeof label === 'string' && isSecretKey(label));
}
