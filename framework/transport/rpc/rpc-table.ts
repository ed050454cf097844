import type { Call, Source } from '../../call/call.ts';
import { Code, frameworkError, type RpcError } from '../../errors/rpc-error.ts';
import { OTHER } from '../../metrics/label-set.ts';
import type { HostedService } from '../../service/hosted-service.ts';
import { CodecError } from '../../codec/codec-error.ts';
import { decompress } from '../../codec/compression.ts';
import { protosOf } from '../../codec/protobuf/protos-of.ts';
import { Rpc } from './rpc.ts';

/** The RPCs of an `http` or `trpc` service by path, and the steps of a call that the two protocols share. */
export class RpcTable {
  readonly #rpcs = new Map<string, Rpc>();
  readonly #streams = new Set<string>();
  #unpacking: Promise<unknown> = Promise.resolve();

  private constructor(private readonly service: HostedService) {}

  /** Reports its mistakes to the service. */
  static async of(service: HostedService): Promise<RpcTable> {
    const table = new RpcTable(service);
    const methods = service.methods.all.filter(({ kind }) => kind === 'tool' || kind === 'method');
    const protos = await protosOf(
      service.config,
      service.shared.file.directory,
      service.report.bind(service),
    );
    const pairs = protos && (await import('./match-protos.ts')).matchProtos(service, methods, protos);
    for (const method of methods) {
      const proto = pairs?.get(method);
      const rpc = new Rpc(method, proto);
      table.#rpcs.set(rpc.path, rpc);
      if (proto?.alias !== undefined && !table.#rpcs.has(proto.alias)) table.#rpcs.set(proto.alias, rpc);
    }
    for (const declared of protos?.services.values() ?? []) {
      for (const { path, streaming } of declared.methods.values()) if (streaming) table.#streams.add(path);
    }
    return table;
  }

  find(path: string): Rpc | undefined {
    const rpc = this.#rpcs.get(path);
    return rpc?.method.enabled ? rpc : undefined;
  }

  /** A call that is already refused if there is no such RPC, or the caller may not use it. */
  begin(source: Source, path: string, rpc: Rpc | undefined): Call {
    const { calls, config } = this.service;
    const call = calls.begin(source, config.protocol, path, rpc?.method);
    call.route = rpc?.path ?? OTHER;
    call.refuse(rpc ? rpc.method.denial(source.caller) : this.#unknown(path));
    return call;
  }

  /** One body at a time, so that many small bodies cannot all be growing to the limit at once. */
  decompress(compression: number, body: Buffer): Promise<Buffer> {
    const work = this.#unpacking.then(() => decompress(compression, body, this.service.config.max_body_size));
    this.#unpacking = work.then(ignore, ignore);
    return work;
  }

  /** Fails a call whose request cannot be read. Filters see that as they see any failure. */
  refuseBody(call: Call, error: unknown): void {
    this.service.rejected('malformed');
    call.refuse(
      error instanceof CodecError
        ? frameworkError(Code.Decode, `Cannot decode the request: ${error.message}`)
        : frameworkError(Code.Decode, 'Cannot decode the request.', { cause: error }),
    );
  }

  #unknown(path: string): RpcError {
    return frameworkError(
      Code.NoMethod,
      this.#streams.has(path)
        ? 'Streaming RPCs are not supported by this server'
        : `No method is named ${JSON.stringify(path.slice(0, 200))}.`,
    );
  }
}

function ignore(): void {}
