import type { Handler } from '../../methods/handler.ts';

/** The requests that a server with tasks has besides those of `methods/table.ts`. */
export const TASK_METHODS: ReadonlyMap<string, Handler> = new Map();
