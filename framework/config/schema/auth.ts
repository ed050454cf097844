import { z } from 'zod';
import { critical, duration, names, secret, text } from './values.ts';

export const authSchema = z
  .object({
    tokens: z
      .array(
        z.object({
          name: text('The caller, as logs and `ctx.caller.id` name it.').min(1),
          token: secret('The bearer token.').min(1),
          scopes: names('What the token may do.').default([]),
        }),
      )
      .default([])
      .describe('Static bearer tokens.'),
    jwt: z
      .object({
        issuer: critical('The `iss` that tokens must carry: the URL of the authorization server.').min(1),
        audience: critical('The `aud` that tokens must carry. Defaults to `mcp.public_url`.').optional(),
        jwks_url: critical(
          "The issuer's keys. Defaults to the `jwks_uri` in the issuer's metadata.",
        ).optional(),
        clock_tolerance: duration('Allowed clock difference.', 0).default(5000),
      })
      .optional()
      .describe("JWTs, checked against an issuer's keys."),
    scopes: names('Scopes that every caller of the service needs.').default([]),
  })
  .meta({
    description: 'Sign-in. Without it, anyone who can connect can call.',
    critical: true,
    closed: true,
    whenEmpty: {},
  });

export type AuthConfig = z.output<typeof authSchema>;
