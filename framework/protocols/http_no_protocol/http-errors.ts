import { Code, frameworkError, RpcError } from '../../errors/rpc-error.ts';

export function notFound(): RpcError {
  return frameworkError(Code.NoMethod, 'Nothing is served at this path.');
}

/** express middleware reports a bad request as an error with a 4xx `status`. */
export function fromHttpError(error: unknown): unknown {
  const { status, expose } = (error ?? {}) as { status?: unknown; expose?: unknown };
  if (error instanceof RpcError || typeof status !== 'number' || status < 400 || status > 499) return error;
  if (expose !== true && (error as Error).name !== 'URIError') return error;
  const code = status === 401 || status === 403 ? Code.Auth : status === 404 ? Code.NoMethod : Code.Decode;
  // A JSON parser's message quotes the body.
  const message =
    (error as Error).name === 'SyntaxError' ? 'The body cannot be parsed.' : (error as Error).message;
  return frameworkError(code, message, { status });
}
