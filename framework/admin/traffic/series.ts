import type { Target } from '../../call/call.ts';
import { binOf } from './tally.ts';
import { Timeline } from './timeline.ts';

/** The spans of time that the page offers, each with the milliseconds of one point of its charts. */
export const STEPS = { '5m': 5000, '1h': 60_000 } as const;
export type Span = keyof typeof STEPS;

/** A `route` is whatever names no declared method, such as `tools/list` or a handler's path. */
export type SeriesKind = Target['kind'] | 'route';

/** The traffic of one method or route of one service. */
export class Series {
  readonly timelines: Record<Span, Timeline> = {
    '5m': new Timeline(STEPS['5m']),
    '1h': new Timeline(STEPS['1h']),
  };

  constructor(
    readonly id: number,
    readonly service: string,
    readonly kind: SeriesKind,
    readonly name: string,
  ) {}

  add(time: number, duration: number, failed: boolean): void {
    const bin = binOf(duration);
    this.timelines['5m'].at(time).add(duration, bin, failed);
    this.timelines['1h'].at(time).add(duration, bin, failed);
  }
}
