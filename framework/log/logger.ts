export type Level = 'trace' | 'debug' | 'info' | 'warn' | 'error' | 'fatal';

/** Values to log beside a message. Secret-looking keys are redacted, and an `Error` is written with its stack. */
export type LogFields = Readonly<Record<string, unknown>>;

/** Logging never throws and never waits. */
export interface Logger extends Record<Level, (message: string, fields?: LogFields) => void> {
  /** A logger that adds `fields` to every line. */
  child(fields: LogFields): Logger;
  enabled(level: Level): boolean;
}

/** The token that injects the server's log, for lines that belong to no call. Within a call, use `ctx.logger`. */
export const Logger = class {} as unknown as abstract new () => Logger;
