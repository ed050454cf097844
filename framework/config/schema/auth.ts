import { z } from 'zod';
import { critical, duration, secret, text } from './values.ts';

export const scope = z
  .string()
  .regex(/^[!#-[\]-~]+$/, 'must be one scope, in ASCII without spaces or quotes');
const scopes = (description: string) => z.array(scope).meta({ description });
const url = (description: string) =>
  critical(description).regex(
    /^https?:\/\/[^\s/@?#]+([/?]\S*)?$/,
    'must be an http or https URL with no password',
  );

export const authSchema = z
  .object({
    tokens: z
      .array(
        z.object({
          name: text('The caller, as logs and `ctx.caller.id` name it.').min(1),
          token: secret('The bearer token.').regex(
            /^[!-~]([ -~]*[!-~])?$/,
            'must be printable ASCII, with no space or line break at either end',
          ),
          scopes: scopes('What the token may do.').default([]),
        }),
      )
      .default([])
      .describe('Static bearer tokens.'),
    jwt: z
      .object({
        issuer: url('The `iss` that tokens must carry: the URL of the authorization server.'),
        audience: critical('The `aud` that tokens must carry. Defaults to `mcp.public_url`.')
          .min(1)
          .optional(),
        jwks_url: url("The issuer's keys. Defaults to the `jwks_uri` in the issuer's metadata.").optional(),
        clock_tolerance: duration('Allowed clock difference.', 0).default(5000),
      })
      .optional()
      .describe("JWTs, checked against an issuer's keys."),
    scopes: scopes('Scopes that every caller of the service needs.').default([]),
    suggested_scopes: scopes('More scopes that clients are told to ask for when they authorize.').default([]),
    implies: z
      .record(z.string(), z.array(scope))
      .default({})
      .describe('For a broad scope, the narrower ones that it includes.'),
  })
  .meta({
    description: 'Authentication. Without it, anyone who can connect can call.',
    critical: true,
    closed: true,
    whenEmpty: {},
  });

export type AuthConfig = z.output<typeof authSchema>;
