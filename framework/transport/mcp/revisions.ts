// Everything that differs between the revisions of MCP.

/** The revision that brought each feature. Later ones keep it. */
const SINCE = {
  audio: '2025-03-26',
  toolAnnotations: '2025-03-26',
  /** The `completions` capability. The method itself is older. */
  completions: '2025-03-26',
  progressMessages: '2025-03-26',
  titles: '2025-06-18',
  /** `_meta` on the entries of lists. */
  listMeta: '2025-06-18',
  structuredOutput: '2025-06-18',
  resourceLinks: '2025-06-18',
  elicitation: '2025-06-18',
  icons: '2025-11-25',
  urlElicitation: '2025-11-25',
  /** Titled options, multiple choice, and defaults on anything but a boolean. */
  richForms: '2025-11-25',
  samplingTools: '2025-11-25',
  /** `includeContext` needs the client's `sampling.context` capability. */
  samplingContext: '2025-11-25',
  /** A sampling message may hold a list of content blocks. */
  samplingBlockLists: '2025-11-25',
  /** A resumable stream opens with an event that has an id and no data. */
  primingEvents: '2025-11-25',
  /** No handshake and no session: each request says who sends it, and questions take several round trips. */
  stateless: '2026-07-28',
  /** Structured output may be any JSON value, not just an object. */
  anyOutput: '2026-07-28',
  /** Lists and resources say how long a client may keep them. */
  cacheHints: '2026-07-28',
} as const;

type Features = Readonly<Record<keyof typeof SINCE, boolean>>;

export interface Revision extends Features {
  readonly name: string;
  readonly batches: boolean;
  /** Tasks are part of the protocol. Later they are an extension, with other messages. */
  readonly coreTasks: boolean;
  /** The JSON-RPC code for a resource that does not exist. */
  readonly resourceNotFound: number;
}

function revision(name: string): Revision {
  const features = Object.entries(SINCE).map(([feature, since]) => [feature, name >= since]);
  return {
    name,
    ...(Object.fromEntries(features) as Features),
    batches: name === '2025-03-26',
    coreTasks: name === '2025-11-25',
    resourceNotFound: name >= '2026-07-28' ? -32602 : -32002,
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

export const TASKS_EXTENSION = 'io.modelcontextprotocol/tasks';

export const META = {
  version: 'io.modelcontextprotocol/protocolVersion',
  clientInfo: 'io.modelcontextprotocol/clientInfo',
  capabilities: 'io.modelcontextprotocol/clientCapabilities',
  logLevel: 'io.modelcontextprotocol/logLevel',
  serverInfo: 'io.modelcontextprotocol/serverInfo',
  subscription: 'io.modelcontextprotocol/subscriptionId',
  relatedTask: 'io.modelcontextprotocol/related-task',
} as const;
