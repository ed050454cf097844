import { z } from 'zod';
import { scope } from './auth.ts';
import { critical, names, oneOrMore, secret, text } from './values.ts';

const values = (description: string) =>
  z.record(z.string(), secret('Its value.')).default({}).describe(description);
const word = z.string().min(1);

const oauthSchema = z.object({
  grant: z
    .enum(['client_credentials', 'token_exchange', 'on_behalf_of'])
    .describe(
      "`client_credentials` gets one token for all. `token_exchange` (RFC 8693) and Entra's `on_behalf_of` get one for each caller.",
    ),
  token_url: critical("The token endpoint. `{tenantid}` in its path stands for the caller's tenant."),
  client_id: text("This server's own client there."),
  client_secret: secret("That client's secret."),
  client_auth: z
    .enum(['basic', 'post'])
    .meta({ aliases: { client_secret_basic: 'basic', client_secret_post: 'post' } })
    .default('basic')
    .describe('Whether the id and secret go in `Authorization` or in the form.'),
  scopes: z.array(scope).default([]).describe('The scopes to ask for.'),
  audience: oneOrMore(word, "The backend's name at the authorization server.").optional(),
  resource: oneOrMore(word, "The backend's URI (RFC 8707).").optional(),
  issuer: oneOrMore(
    word,
    'The issuers whose tokens may be exchanged. Needed if the services trust several.',
  ).optional(),
  params: z
    .record(z.string(), secret('Its value.'))
    .default({})
    .describe('More fields of the form. They may replace `subject_token_type` and `requested_token_type`.'),
});

export const credentialsSchema = z
  .object({
    headers: values('Headers of every request.'),
    query: values('Query values of every request, not encoded.'),
    cookies: values('Cookies of every request, sent as they are written.'),
    basic: z
      .object({
        username: secret('The user, or the key of an API that takes it there.'),
        password: secret('Empty if it is left out.').optional(),
      })
      .meta({ description: 'HTTP Basic authentication.', whenEmpty: {} })
      .optional(),
    oauth: oauthSchema
      .meta({ description: 'A bearer token from an authorization server.', whenEmpty: {} })
      .optional(),
    forward_headers: names("Headers of the caller's request that are passed on.").default([]),
    not_secret: names('Those of `headers`, `query` and `cookies` that replies and logs may show.').default(
      [],
    ),
  })
  .meta({ description: 'What a `restful` or `mcp` backend is shown.', closed: true, critical: true });

export type CredentialsConfig = z.output<typeof credentialsSchema>;
export type OAuthConfig = z.output<typeof oauthSchema>;
