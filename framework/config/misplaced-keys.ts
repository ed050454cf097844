// Keys that people write beside an MCP server, since other hosts' files have them there, and where each goes here.
import { upstreamSchema } from './schema/upstream.ts';

export const UNDER_MCP = "Put it under the backend's `mcp`.";

const OF_OTHER_HOSTS: [keys: RegExp, fix: string][] = [
  [/^args$/, 'Put the arguments in command, after the program.'],
  [/^(?:url|uri|serverUrl|httpUrl|baseUrl)$/, 'Write it as `target`.'],
  [/^(?:http_)?headers$/, 'Write it as `credentials.headers`.'],
  [
    /^(?:type|transportType)$/,
    'Remove it. With `protocol: mcp` the transport is found by asking, unless `mcp.transport` names it.',
  ],
  [/^(?:dis|en)abled$/, 'Remove it. To turn a backend off, remove its entries of `mcp.expose`.'],
  [
    /^(?:disabled|enabled|allowed|include|exclude)(?:T|_t)ools$|^(?:tools|include|exclude)$/,
    "Select tools with `include` and `exclude` in a service's `mcp.expose`.",
  ],
  [/^(?:autoApprove|alwaysAllow|trust)$/, 'Remove it. Each client decides which calls need approval.'],
  [/^envFile$/, "List each variable under `env`, as NAME: '${NAME}', and start berth with --env-file."],
];

/** The fix for the unknown `key` below the place `parent`, if it is a well-known slip. */
export function whereItGoes(parent: string, key: string): string | undefined {
  if (parent === '' && /^(?:mcpServers|mcp_servers)$/.test(key))
    return 'List each MCP server under `client.service`, with `protocol: mcp` and a `command` or a `target`.';
  const inBackend = /^client\.service\[\d+]$/.test(parent);
  if (Object.hasOwn(upstreamSchema.shape, key) && (inBackend || /\.expose\[\d+]$/.test(parent)))
    return UNDER_MCP;
  return inBackend ? OF_OTHER_HOSTS.find(([keys]) => keys.test(key))?.[1] : undefined;
}
