import type { ClientLogLevel } from '../../call/context.ts';
import { invalidParams, unsupportedVersion } from '../../transport/mcp/errors.ts';
import { isId, type Params } from '../../transport/mcp/messages.ts';
import type { Operation } from '../operation.ts';
import { compact, describeClient, LOG_LEVELS } from '../session.ts';
import type { Handler } from './handler.ts';
import { cacheHints, withCacheHints } from './lists.ts';

function capabilitiesFor(operation: Operation, pushes: boolean): object {
  const { endpoint, catalog, revision } = operation;
  const others = endpoint.capabilities(catalog, revision, pushes);
  return endpoint.tasks?.wire.declare(others, operation) ?? others;
}

export const initialize: Handler = {
  only: 'session',
  async run(operation, { protocolVersion, clientInfo, capabilities }: Params) {
    const { endpoint, config, session } = operation;
    if (typeof protocolVersion !== 'string') throw invalidParams('initialize needs a protocolVersion.');
    const offered = endpoint.handshakeRevisions;
    const revision = offered.find(({ name }) => name === protocolVersion) ?? offered[0];
    if (revision === undefined) throw unsupportedVersion(protocolVersion, endpoint.revisionNames);
    operation.revision = revision;
    await session!.initialize(revision, compact(describeClient(revision, clientInfo, capabilities)));
    // A filter may edit it, and parts of it are the file's.
    return structuredClone({
      protocolVersion: revision.name,
      capabilities: capabilitiesFor(operation, session!.scope !== undefined),
      serverInfo: endpoint.identity(config, revision),
      instructions: config.instructions,
    });
  },
};

export const discover: Handler = {
  only: 'stateless',
  run(operation) {
    const { endpoint, config, revision } = operation;
    return structuredClone({
      supportedVersions: endpoint.revisionNames,
      capabilities: capabilitiesFor(operation, true),
      instructions: config.instructions,
      ...cacheHints(operation, config.cache),
      _meta: { 'io.modelcontextprotocol/serverInfo': endpoint.identity(config, revision) },
    });
  },
  fromFilter: (operation, value) => withCacheHints(operation, value as Params),
};

export const ping: Handler = { only: 'session', kind: 'control', run: () => ({}) };

export const setLevel: Handler = {
  only: 'session',
  async run({ session }, { level }: Params) {
    if (!LOG_LEVELS.includes(level as ClientLogLevel))
      throw invalidParams(`level must be one of ${LOG_LEVELS.join(', ')}.`);
    await session!.setLevel(level as ClientLogLevel);
    return {};
  },
};

export const cancelled: Handler = {
  kind: 'control',
  async run({ endpoint, scope }, { requestId: id }: Params) {
    // Without a session, an id could be any client's.
    if (scope !== undefined && isId(id)) await endpoint.relay.send({ v: 1, type: 'cancel', scope, id });
  },
};

export const ignored: Handler = { kind: 'control', run: () => undefined };
