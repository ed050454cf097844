import type { Logger as LoggerShape } from '../log/logger.ts';

/** The server's log. Inject it for lines that belong to no call; within a call, use `ctx.logger`. */
export type Logger = LoggerShape;
export const Logger = class Logger {} as unknown as abstract new () => LoggerShape;
