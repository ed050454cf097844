const BLOCK = 256 * 1024;

/** Lines as UTF-8. Each is encoded when it is added, which costs far less than joining many strings later. */
export class LineBuffer {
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
