import type { Sink } from './line-queue.ts';

const ignore = (): void => {};

/** Writes to a stream that belongs to someone else: it is never ended, and no listener stays on it. */
export class ConsoleSink implements Sink {
  readonly #stream: NodeJS.WritableStream;

  constructor(stream: NodeJS.WritableStream) {
    this.#stream = stream;
  }

  write(lines: Buffer, done: (written: boolean) => void): void {
    const stream = this.#stream;
    // A stream emits its error after the write's callback, and an unheard EPIPE would end the process.
    const fail = (): void => {
      setImmediate(() => {
        stream.off('error', ignore);
        done(false);
      });
    };
    stream.on('error', ignore);
    try {
      stream.write(lines, (error) => {
        if (error) return fail();
        stream.off('error', ignore);
        done(true);
      });
    } catch {
      fail();
    }
  }

  writeAtExit(lines: Buffer): void {
    this.write(lines, ignore);
  }
}
