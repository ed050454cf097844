import { MAX_DELAY } from '../runtime/timers.ts';

/** Where batches of lines go. */
export interface Sink {
  /** Calls `done` once, later, and never throws. The queue waits for it before the next write. */
  write(lines: Buffer, done: (written: boolean) => void): void;
  /** The process is exiting: write now or never. */
  writeAtExit(lines: Buffer): void;
}

/** Called with the number of its lines that were lost. */
export type OnDrop = (lines: number) => void;

/** Bytes that may wait for one destination. */
const CAPACITY = 8 * 1024 * 1024;
/** A batch of this many bytes goes without waiting for the pause to end. */
const FULL_BATCH = 128 * 1024;
const PAUSE_MS = 10;
const RETRY_MS = 500;

/** One `exit` listener serves all queues, and is installed while one of them holds lines. */
const unflushed = new Set<LineQueue>();
function flushAtExit(): void {
  for (const queue of unflushed) queue.flushAtExit();
}

/**
 * Batches lines for one destination. After a quiet spell a line goes on the next turn of the event loop;
 * under load, writes are a pause apart.
 */
export class LineQueue {
  readonly #sink: Sink;
  readonly #lines = new LineBuffer();
  /** One for each waiting line. */
  #owners: OnDrop[] = [];
  #inFlight: OnDrop[] = [];
  #state: 'held' | 'idle' | 'waiting' | 'writing' | 'failed' | 'closed' = 'held';
  #timer: NodeJS.Timeout | undefined;
  #onEmpty: (() => void) | undefined;

  constructor(sink: Sink) {
    this.#sink = sink;
  }

  /** Lines are held until this is called. */
  start(): void {
    if (this.#state !== 'held') return;
    this.#watchExit();
    this.#flush();
  }

  push(line: string, owner: OnDrop): void {
    if (this.#state === 'closed' || this.#lines.size >= CAPACITY) {
      owner(1);
      return;
    }
    this.#lines.add(line);
    this.#owners.push(owner);
    if (this.#state === 'idle') {
      this.#state = 'waiting';
      this.#watchExit();
      setImmediate(() => this.#state === 'waiting' && this.#flush());
    } else if (this.#state === 'waiting' && this.#lines.size >= FULL_BATCH) {
      this.#flush();
    }
  }

  /** Writes what waits. Whatever is not written within `timeout` ms counts as dropped. */
  async drain(timeout: number): Promise<void> {
    if (this.#state === 'held' || this.#state === 'closed') return;
    const emptied = await new Promise<boolean>((resolve) => {
      const timer = setTimeout(resolve, Math.min(timeout, MAX_DELAY), false);
      this.#onEmpty = () => {
        clearTimeout(timer);
        resolve(true);
      };
      if (this.#state !== 'writing') this.#flush();
    });
    this.#onEmpty = undefined;
    if (!emptied) this.close();
  }

  /** Drops the lines that wait, and all later ones. */
  close(): void {
    this.#state = 'closed';
    clearTimeout(this.#timer);
    this.#unwatchExit();
    this.#lines.take();
    drop(this.#inFlight.splice(0).concat(this.#owners.splice(0)));
  }

  flushAtExit(): void {
    if (this.#lines.size > 0) this.#sink.writeAtExit(this.#lines.take());
  }

  #flush(): void {
    clearTimeout(this.#timer);
    if (this.#lines.size === 0) {
      this.#state = 'idle';
      this.#unwatchExit();
      this.#onEmpty?.();
      return;
    }
    this.#state = 'writing';
    this.#inFlight = this.#owners;
    this.#owners = [];
    this.#sink.write(this.#lines.take(), (written) => this.#afterWrite(written));
  }

  #afterWrite(written: boolean): void {
    if (this.#state === 'closed') return;
    const owners = this.#inFlight;
    this.#inFlight = [];
    if (!written) drop(owners);
    if (this.#onEmpty || (written && this.#lines.size >= FULL_BATCH)) return this.#flush();
    this.#state = written ? 'waiting' : 'failed';
    this.#timer = setTimeout(() => this.#flush(), written ? PAUSE_MS : RETRY_MS);
    if (!written) this.#timer.unref();
  }

  #watchExit(): void {
    if (unflushed.size === 0) process.on('exit', flushAtExit);
    unflushed.add(this);
  }

  #unwatchExit(): void {
    if (unflushed.delete(this) && unflushed.size === 0) process.off('exit', flushAtExit);
  }
}

function drop(owners: readonly OnDrop[]): void {
  const counts = new Map<OnDrop, number>();
  for (const owner of owners) counts.set(owner, (counts.get(owner) ?? 0) + 1);
  for (const [owner, lines] of counts) owner(lines);
}

const BLOCK = 256 * 1024;

/** Lines as UTF-8. Each is encoded when it is added, which costs far less than joining many strings later. */
class LineBuffer {
  /** Bytes waiting. */
  size = 0;
  #full: Buffer[] = [];
  #block = Buffer.alloc(0);
  #from = 0;
  #to = 0;

  add(line: string): void {
    if (line.length * 3 > this.#block.length - this.#to) {
      this.#seal();
      this.#block = Buffer.allocUnsafeSlow(Math.max(BLOCK, line.length * 3));
      this.#from = this.#to = 0;
    }
    const bytes = this.#block.write(line, this.#to);
    this.#to += bytes;
    this.size += bytes;
  }

  /** Removes all that waits. The bytes are never overwritten, so a stream may keep them. */
  take(): Buffer {
    this.#seal();
    const parts = this.#full;
    this.#full = [];
    this.size = 0;
    return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts);
  }

  #seal(): void {
    if (this.#to > this.#from) this.#full.push(this.#block.subarray(this.#from, this.#to));
    this.#from = this.#to;
  }
}
