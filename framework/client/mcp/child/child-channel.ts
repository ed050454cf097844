// JSON-RPC over the stdin and stdout of a child, a message on each line.
import type { AsyncResource } from 'node:async_hooks';
import { Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import type { LogFields, Logger } from '../../../log/logger.ts';
import { throttled } from '../../../log/throttle.ts';
import { invalidRequest } from '../../../transport/mcp/errors.ts';
import { LineReader } from '../../../transport/mcp/line-reader.ts';
import { errorText, isId, parseMessages } from '../../../transport/mcp/messages.ts';
import type { Params, Request, Response } from '../../../transport/mcp/messages.ts';
import { NotDelivered, type Channel, type ChannelEvents, type Outbound } from '../channel.ts';
import { Outline } from './outline.ts';
import { ProcessGroup } from './process-group.ts';
import { loopOf, obstacleTo, type Obstacle, type Program } from './program.ts';
import type { ChildSecrets } from './secrets.ts';
import { shown, Stderr } from './stderr.ts';

/** Characters that wait for a child to read them. Each message counts as `OVERHEAD` more. */
const MAX_WAITING = 16 * 1024 * 1024;
const OVERHEAD = 256;
const MAX_BEHIND = 32;
const MAX_WRITE = 32 * 1024;
/** A line that goes on for this much past its limit is taken to have no end. */
const ENDLESS = 256 * 1024 * 1024;
const MAX_BATCH = 1000;
/** How long a child that is going gets for its last output and its exit status. Its descendants may hold the pipes. */
const LAST_WORDS = 250;
/** For this long after a request is abandoned, the child is taken to be still running it. */
const STILL_AT_WORK = 1000;
/** A read with this many `lines` that answer nothing is followed by a rest, some `times` as long as it took. A long line counts as several. */
const FLOOD = { lines: 256, lineSize: 128, times: 10, longest: 1000 };

export interface ChildSetup {
  readonly name: string;
  readonly program: Program;
  readonly maxLine: number;
  readonly secrets: ChildSecrets;
  readonly logger: Logger;
  readonly scope: AsyncResource;
}

type Line = Pick<Outbound, 'text' | 'id'>;

export class ChildChannel implements Channel {
  readonly transport = 'stdio';

  readonly #logger: Logger;
  readonly #logSkipped: (fields: LogFields) => void;
  #group: ProcessGroup | undefined;
  #stderr: Stderr | undefined;
  /** Requests of which something was written, and which have no response. */
  readonly #written = new Set<number>();
  /** In order. A request is found by its id. */
  readonly #waiting = new Map<number | Line, Line>();
  #waitingSize = 0;
  #willFlush = false;
  #unanswering = 0;
  #abandonedAt = -Infinity;
  /** While it is `going`, what it wrote is still read, and nothing is written. */
  #state: 'running' | 'going' | 'gone' = 'running';
  /** Why it is gone, for callers. */
  #reason = '';

  constructor(
    private readonly setup: ChildSetup,
    private readonly events: ChannelEvents,
    /** Whom it is kept for, in the log. */
    caller: string | undefined,
  ) {
    const loop = loopOf(setup.program);
    try {
      if (loop) process.nextTick(() => this.#notStarted(loop));
      else this.#group = new ProcessGroup(setup.program, setup.logger);
    } catch (error) {
      process.nextTick(() => this.#notSpawned(error));
    }
    const pid = this.#group?.leader.on('error', (error) => this.#notSpawned(error)).pid;
    this.#logger = setup.logger.child({ child_pid: pid, caller });
    this.#logSkipped = throttled(this.#logger, 'warn', 'skipped a line on the stdout of the child');
    if (pid === undefined) this.#state = 'going';
    else this.#attach(this.#group!);
  }

  /** Lines keep their order, so there is nothing to wait for. */
  send(line: Line): undefined {
    const { name } = this.setup;
    if (this.#state === 'gone') return this.#refuse(line, new NotDelivered(this.#reason));
    const size = this.#waitingSize + line.text.length + OVERHEAD;
    if (line.id !== undefined && this.#waiting.size > 0 && size > MAX_WAITING) {
      const message = `${name} is not reading its requests, so this one was not sent.`;
      return this.#refuse(line, frameworkError(Code.ClientOverload, message));
    }
    // An answer or a cancellation has nobody to be refused to. One large request ahead of it is no sign of a fault.
    if (line.id === undefined && this.#waitingSize > 2 * MAX_WAITING && this.#waiting.size > MAX_BEHIND)
      return this.#going('does not read its stdin');
    this.#waiting.set(line.id ?? line, line);
    this.#waitingSize = size;
    if (!this.#willFlush) this.setup.scope.runInAsyncScope(() => setImmediate(this.#flush));
    this.#willFlush = true;
  }

  abandon(id: number): boolean {
    const line = this.#waiting.get(id);
    if (line) this.#unqueue(line);
    if (this.#written.delete(id)) this.#abandonedAt = performance.now();
    return !line;
  }

  listen(): void {}

  close(): Promise<void> {
    return this.setup.scope.runInAsyncScope(async () => {
      if (this.#state !== 'gone') {
        if (this.#stderr) this.#logger.info('stopping the child');
        [this.#state, this.#reason] = ['gone', `${this.setup.name} was stopped.`];
        queueMicrotask(() => this.#failAll());
      }
      await this.#group?.end(performance.now() - this.#abandonedAt < STILL_AT_WORK);
    });
  }

  #attach({ leader }: ProcessGroup): void {
    const { maxLine, secrets, program } = this.setup;
    const { stdin, stdout, stderr } = leader;
    this.#logger.info('started the child', program.withheld.length > 0 ? { withheld: program.withheld } : {});
    this.#stderr = new Stderr(stderr, this.#logger, secrets.hide);
    const lines = new LineReader(
      () => maxLine,
      (line) => {
        const open = this.#written.size;
        this.#receive(line);
        if (this.#written.size === open) this.#unanswering += 1 + line.length / FLOOD.lineSize;
      },
      (begun) => {
        const outline = new Outline();
        outline.add(begun);
        return {
          add: (part) =>
            outline.size > maxLine + ENDLESS ? this.#going('wrote a line without end') : outline.add(part),
          end: () => this.#skip(begun, outline, `is larger than max_body_size, ${maxLine} bytes`),
        };
      },
    );
    stdout.on('data', (chunk: Buffer) => {
      if (this.#state === 'gone') return;
      this.#unanswering = 0;
      const began = performance.now();
      lines.push(chunk);
      if (this.#unanswering < FLOOD.lines || this.#state !== 'running') return;
      stdout.pause();
      const rest = Math.min((performance.now() - began) * FLOOD.times, FLOOD.longest);
      setTimeout(() => stdout.resume(), rest).unref();
    });
    stdout.on('end', () => lines.flush());
    stdout.on('error', () => {}).on('close', () => this.#going('closed its stdout'));
    stdin.on('error', () => this.#going('closed its stdin'));
    leader.on('exit', () => this.#going('exited')).on('close', () => this.#died('exited'));
  }

  /** The lines of a turn are joined. The stream gets no more until the system has them, so the rest can be taken back. */
  readonly #flush = (): void => {
    this.#willFlush = false;
    const stdin = this.#group?.leader.stdin;
    while (
      this.#state === 'running' &&
      this.#waiting.size > 0 &&
      stdin?.writable &&
      stdin.writableLength === 0
    ) {
      const lines: Line[] = [];
      let text = '';
      for (const line of this.#waiting.values()) {
        if (text !== '' && text.length + line.text.length > MAX_WRITE) break;
        lines.push(line);
        text += `${line.text}\n`;
      }
      stdin.write(text, this.#flush);
      // The first attempt is made at once, so a child that has died unnoticed is known to have none of these.
      if (stdin.errored) return;
      for (const line of lines) {
        this.#unqueue(line);
        if (line.id !== undefined) this.#written.add(line.id);
      }
    }
  };

  #unqueue(line: Line): void {
    this.#waiting.delete(line.id ?? line);
    this.#waitingSize -= line.text.length + OVERHEAD;
  }

  #refuse({ id }: Line, error: RpcError): undefined {
    if (id !== undefined)
      this.setup.scope.runInAsyncScope(queueMicrotask, null, () => this.events.failed(id, error));
  }

  #receive(line: Buffer): void {
    if (this.#state === 'gone') return;
    // This takes off a byte order mark too.
    const text = line.toString().trim();
    if (text === '') return;
    if (!/^(?:\[\s*)?\{/.test(text) || !text.includes('"jsonrpc"'))
      return this.#skip(line, undefined, 'is not JSON-RPC');
    const parsed = parseMessages(text, MAX_BATCH);
    for (const message of Array.isArray(parsed) ? parsed : [parsed]) {
      if (message.type !== 'invalid') this.#deliver(message);
      else {
        const outline = new Outline();
        if (message === parsed) outline.add(line);
        // The parser's other messages quote the line.
        const depth = /is nested more than \d+ levels deep/.exec(message.error.message)?.[0];
        this.#skip(line, outline, depth ?? 'is not valid JSON-RPC');
      }
    }
  }

  #deliver(message: Request | Response): void {
    const { secrets } = this.setup;
    if (message.type === 'response') {
      this.#written.delete(Number(message.id ?? NaN));
      secrets.hideIn((message.result as Params | null)?.['isError'] ? message.result : message.error);
    } else if (message.method === 'notifications/message') secrets.hideIn(message.params);
    this.events.message(message, undefined);
  }

  /** Whoever waits for a message that cannot be read, on either side, is told. */
  #skip(line: Buffer, outline: Outline | undefined, fault: string): void {
    if (this.#state === 'gone') return;
    const { name, secrets } = this.setup;
    const members = outline?.read();
    // A message holds a caller's data, which is logged by the rules for bodies or not at all.
    if (this.#unanswering < FLOOD.lines)
      this.#logSkipped({ reason: `it ${fault}`, ...(!members && { text: shown(line, secrets.hide) }) });
    const id = members?.['id'];
    if (!isId(id)) return;
    if (members!['method'])
      this.send({ text: errorText(id, invalidRequest(`The request ${fault}.`)), id: undefined });
    else if (this.#written.delete(Number(id)))
      this.events.failed(Number(id), frameworkError(Code.ClientDecode, `The reply of ${name} ${fault}.`));
  }

  #going(sign: string): undefined {
    if (this.#state !== 'running') return;
    this.#state = 'going';
    // If we were held up, timers run before the pipes are read.
    this.setup.scope.runInAsyncScope(() =>
      setTimeout(() => setImmediate(() => this.#died(sign)), LAST_WORDS).unref(),
    );
  }

  #died(sign: string): void {
    if (this.#state === 'gone') return;
    const { exitCode, signalCode } = this.#group!.leader;
    const how = signalCode
      ? `was ended by ${signalCode}`
      : exitCode === null
        ? sign
        : `exited with code ${exitCode}`;
    this.#logger.warn(`the child ${how}`, { stderr: this.#stderr!.tail || undefined });
    void this.#group!.end();
    this.#lose(frameworkError(Code.ClientNetwork, `${this.setup.name} ${how}.`));
  }

  /** Node's own error has the arguments in it, and blames the program for a missing folder. */
  #notSpawned(error: unknown): void {
    const { code = 'an error' } = error as NodeJS.ErrnoException;
    const fix = code === 'ENOENT' ? 'Check the interpreter that its first line names.' : undefined;
    const reason = `the system refused with ${code}`;
    this.#notStarted(obstacleTo(this.setup.program) ?? { reason, message: reason, fix });
  }

  #notStarted({ reason, message, fix }: Omit<Obstacle, 'key' | 'fix'> & { fix: string | undefined }): void {
    if (this.#state === 'gone') return;
    this.#logger.error('cannot start the child', { reason: message, fix });
    this.#lose(new NotDelivered(`Cannot start ${this.setup.name}: ${reason}.`));
  }

  /** `lost` comes first, so that a request which is sent again goes to another child. */
  #lose(error: RpcError): void {
    [this.#state, this.#reason] = ['gone', error.message];
    this.events.lost(error);
    this.#failAll();
  }

  #failAll(): void {
    for (const id of this.#written) {
      this.#written.delete(id);
      this.events.failed(id, frameworkError(Code.ClientNetwork, `${this.#reason} The call may have run.`));
    }
    for (const line of this.#waiting.values()) {
      this.#unqueue(line);
      if (line.id !== undefined) this.events.failed(line.id, new NotDelivered(this.#reason));
    }
  }
}
