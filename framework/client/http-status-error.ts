import { RpcError } from '../errors/rpc-error.ts';

/** A backend's answer that has an HTTP status and no tRPC code. As in tRPC-Go, the status becomes the code. */
export class HttpStatusError extends RpcError {}
