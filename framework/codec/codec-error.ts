/**
 * A body or a value that cannot be converted. Its text names the field and quotes no value, so it may be
 * sent to the caller. Whoever catches it picks the code: 1 or 2 when serving, 121 or 122 when calling.
 */
export class CodecError extends Error {
  override readonly name = 'CodecError';
  private path = '';

  constructor(private readonly reason: string) {
    super(reason);
  }

  /** Adds an enclosing field, key or index on the way out, so that no path is built for sound values. */
  static within(step: string | number, thrown: unknown): unknown {
    if (thrown instanceof CodecError)
      thrown.enclose(typeof step === 'number' ? `[${step}]` : printable(step));
    return thrown;
  }

  enclose(name: string): void {
    const path = this.path === '' || this.path[0] === '[' ? name + this.path : `${name}.${this.path}`;
    this.path = path;
    this.message = `${path.length > 200 ? `${path.slice(0, 100)}…${path.slice(-100)}` : path}: ${this.reason}`;
  }
}

export function overLimit(limit: number): CodecError {
  return new CodecError(`the body is over the limit of ${limit} bytes once decompressed`);
}

function printable(name: string): string {
  return /^[\w@-]{1,64}$/.test(name) ? name : JSON.stringify(name.slice(0, 64));
}
