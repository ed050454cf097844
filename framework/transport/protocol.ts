import type { IncomingHttpHeaders } from 'node:http';
import type { Server } from 'node:net';
import type { TlsOptions } from 'node:tls';
import type { Context, Metadata } from '../call/context.ts';
import type { ServiceConfig } from '../config/config.ts';
import { Code, frameworkError, publicError } from '../errors/rpc-error.ts';
import type { Logger } from '../log/logger.ts';
import type { HostedService, Stages } from '../service/hosted-service.ts';

/** What serves one service's address. */
export interface ProtocolServer extends Stages {
  /** Not yet listening: the framework binds it. A protocol with no socket of its own leaves it out. */
  readonly server?: Server;
}

export interface CallOptions {
  /** For a service with `auth`, `authorization` carries the bearer token. */
  headers?: IncomingHttpHeaders;
  metadata?: Metadata;
  peer?: string;
  /** The milliseconds that the caller will wait. */
  timeout?: number;
}

/** A service as a protocol sees it. */
export interface ProtocolService {
  readonly config: ServiceConfig;
  readonly logger: Logger;
  /** From `tls_cert`, `tls_key` and `ca_cert`. */
  readonly tls: TlsOptions | undefined;
  /**
   * Runs one call with sign-in, filters, timeout, metrics and draining, and rejects with an `RpcError` that is safe
   * to send. Without `handler`, `method` is the name or RPC name of a `@Tool` or `@Method` of the service.
   */
  call(
    method: string,
    request: unknown,
    options?: CallOptions,
    handler?: (request: unknown, ctx: Context) => unknown,
  ): Promise<unknown>;
}

/** A value of `protocol:`. */
export class Protocol {
  constructor(
    readonly name: string,
    readonly create: (service: HostedService) => ProtocolServer,
  ) {}
}

export function defineProtocol(name: string, create: (service: ProtocolService) => ProtocolServer): Protocol {
  if (typeof name !== 'string' || typeof create !== 'function') {
    throw new TypeError('defineProtocol takes a name, then a function of the service.');
  }
  return new Protocol(name, (service) => create(protocolService(service)));
}

function protocolService(service: HostedService): ProtocolService {
  const { config, logger, tls } = service;
  return {
    config,
    logger,
    tls,
    async call(method, request, { headers = {}, metadata, peer = '', timeout = 0 } = {}, handler) {
      const requestId = service.shared.nextRequestId();
      const caller = await service.authenticate(headers.authorization).catch((error: unknown) => {
        throw publicError(error, requestId);
      });
      const target = handler ? undefined : service.methods.callable(method);
      if (!handler && !target?.enabled)
        throw frameworkError(Code.NoMethod, `No method is named ${method.slice(0, 200)}.`);
      const source = { requestId, headers, metadata, peer, timeout, caller };
      const call = service.calls.begin(source, config.protocol, method, target);
      call.route = target?.rpcName ?? service.routes.admit(method);
      call.refuse(target?.denial(caller));
      try {
        return await call.run(request, (inner) =>
          handler ? handler(inner, call) : target!.invoke(call, inner),
        );
      } finally {
        // The protocol writes its answer when this promise settles, and a drain must wait for that.
        setImmediate(() => call.end());
      }
    },
  };
}
