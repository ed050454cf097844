// Everything that differs between the revisions of MCP.

export interface Revision {
  readonly name: string;
  /** No handshake and no session: each request says who sends it, and questions take several round trips. */
  readonly stateless: boolean;
  readonly batches: boolean;
  /** Audio, tool annotations, the `completions` capability and progress messages. */
  readonly audio: boolean;
  /** Titles, structured output, resource links, `_meta` in lists and elicitation. */
  readonly structured: boolean;
  /** Icons, URL elicitation, tools in sampling, and an empty event that opens a resumable stream. */
  readonly icons: boolean;
  /** Structured output may be any JSON value, not just an object. */
  readonly anyOutput: boolean;
  readonly resourceNotFound: number;
}

function revision(name: string): Revision {
  const stateless = name >= '2026-07-28';
  return {
    name,
    stateless,
    batches: name === '2025-03-26',
    audio: name >= '2025-03-26',
    structured: name >= '2025-06-18',
    icons: name >= '2025-11-25',
    anyOutput: stateless,
    resourceNotFound: stateless ? -32602 : -32002,
  };
}

export const STATELESS = revision('2026-07-28');

/** What a client is taken to speak when it has named no revision. */
export const ASSUMED = revision('2025-03-26');

export const OLDEST = revision('2024-11-05');

/** Newest first. */
export const REVISIONS: ReadonlyMap<string, Revision> = new Map(
  [STATELESS, revision('2025-11-25'), revision('2025-06-18'), ASSUMED, OLDEST].map((known) => [
    known.name,
    known,
  ]),
);

export const META = {
  version: 'io.modelcontextprotocol/protocolVersion',
  clientInfo: 'io.modelcontextprotocol/clientInfo',
  capabilities: 'io.modelcontextprotocol/clientCapabilities',
  logLevel: 'io.modelcontextprotocol/logLevel',
  serverInfo: 'io.modelcontextprotocol/serverInfo',
  subscription: 'io.modelcontextprotocol/subscriptionId',
} as const;
