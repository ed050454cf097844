// The values of a backend's `protocol`.
import { Serialization } from '../codec/body.ts';
import { Compression, isCompression } from '../codec/compression.ts';
import type { BackendConfig, Report } from '../config/config.ts';
import { chooseFrom } from '../errors/suggest.ts';
import { HttpLink } from './http-link.ts';
import type { Dialer, Link } from './link.ts';
import { TrpcLink } from './trpc-link.ts';

/** How one backend's messages travel. */
export interface Wire {
  readonly serialization: number;
  /** What is applied to a request before the link gets it. */
  readonly compression: number;
  /** Whether its links can `open` streams. */
  readonly hasStreams: boolean;
  readonly link: (node: Dialer) => Link;
}

/** Reads `protocol`, `serialization` and `compression`, and reports their mistakes. */
export async function wireOf(config: BackendConfig, report: Report, directory: string): Promise<Wire> {
  const { protocol, compression, proto } = config;
  if (protocol === 'grpc') return grpcWire(config, report, directory);
  if (protocol === 'restful') return restWire(config, report);
  if (protocol === 'mcp')
    return {
      serialization: Serialization.Json,
      compression: Compression.None,
      hasStreams: false,
      link: (node) => new HttpLink(node),
    };
  checkWireFormat(config, report);
  return {
    serialization: config.serialization ?? (proto.length > 0 ? Serialization.Protobuf : Serialization.Json),
    compression,
    hasStreams: protocol !== 'http',
    link: (node) => (protocol === 'http' ? new HttpLink(node) : new TrpcLink(node)),
  };
}

function restWire(
  { serialization = Serialization.Json, compression, proto }: BackendConfig,
  report: Report,
): Wire {
  if (proto.length > 0) {
    const fix = 'Describe it with openapi, or call the service of this .proto over trpc, http or grpc.';
    report(['proto'], 'a restful backend takes no .proto', fix);
  }
  if (serialization !== Serialization.Json)
    report(['serialization'], 'over restful, each operation has its own media type', 'Remove the key.');
  if (compression !== Compression.None)
    report(['compression'], 'requests over restful are not compressed', 'Remove the key.');
  return { serialization, compression, hasStreams: false, link: (node) => new HttpLink(node) };
}

async function grpcWire(
  { serialization = Serialization.Protobuf, compression, proto }: BackendConfig,
  report: Report,
  directory: string,
): Promise<Wire> {
  if (proto.length === 0)
    report(
      ['protocol'],
      'gRPC needs a .proto',
      "Add proto, with the files that declare the backend's services.",
    );
  if (serialization !== Serialization.Protobuf)
    report(['serialization'], 'gRPC carries protobuf alone', 'Remove the key, or use 0.');
  if (compression > Compression.Gzip)
    report(['compression'], `compression ${compression} is not supported over grpc`, 'Use 0, or 1 for gzip.');
  const library = await (await import('../transport/grpc/library.ts')).loadLibrary(directory, report);
  const { GrpcLink } = await import('./grpc-link.ts');
  return { serialization, compression, hasStreams: true, link: (node) => new GrpcLink(node, library!) };
}

function checkWireFormat(
  { protocol, serialization, compression, proto }: BackendConfig,
  report: Report,
): void {
  if (protocol !== 'trpc' && protocol !== 'http')
    report(
      ['protocol'],
      `cannot call a backend over "${protocol}"`,
      chooseFrom(protocol, ['trpc', 'http', 'grpc', 'restful', 'mcp']),
    );
  if (serialization === Serialization.Protobuf) {
    if (proto.length === 0)
      report(['serialization'], 'protobuf needs a .proto', 'Add proto, or use 2 for JSON.');
  } else if (serialization !== undefined && serialization !== Serialization.Json) {
    report(
      ['serialization'],
      `serialization ${serialization} is not supported`,
      'Use 0 (protobuf) or 2 (JSON).',
    );
  }
  if (protocol === 'http' ? compression > Compression.Gzip : !isCompression(compression)) {
    const fix = protocol === 'http' ? 'Use 0, or 1 for gzip.' : 'Use a number from 0 to 5.';
    report(['compression'], `compression ${compression} is not supported over ${protocol}`, fix);
  }
}
