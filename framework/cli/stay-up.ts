import type { Server } from '../server/server.ts';

/** One tool's forgotten promise must not take down every other call. */
export function logStrayRejections(server: Server): void {
  process.on('unhandledRejection', (error) =>
    server.logger.error('a promise was rejected with nobody waiting for it', { error }),
  );
}
