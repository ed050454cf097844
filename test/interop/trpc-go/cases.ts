import type { GoCall } from './peer.ts';
import { EVERYTHING, LONG_TEXT } from './samples.ts';

export type Case = Omit<GoCall, 'protocol' | 'target'>;

/** The calls whose frames are recorded in test/rpc/trpc-go-frames.json. */
export const CASES: Record<string, Case> = {
  protobuf: { method: 'Echo', body: EVERYTHING },
  json: { method: 'Echo', body: EVERYTHING, serialization: 2 },
  'empty protobuf': { method: 'Echo', body: {}, compression: 1 },
  'empty json': { method: 'Echo', body: {}, serialization: 2 },
  gzip: { method: 'Echo', body: { text: LONG_TEXT }, compression: 1 },
  snappy: { method: 'Echo', body: { text: 'too short to shrink' }, compression: 2 },
  zlib: { method: 'Echo', body: { text: LONG_TEXT }, compression: 3 },
  'snappy stream': { method: 'Echo', body: { text: LONG_TEXT }, compression: 4 },
  'snappy block': { method: 'Echo', body: { text: LONG_TEXT }, compression: 5 },
  metadata: { method: 'Inspect', body: { text: 'hi' }, metadata: { tenant: '租户', empty: '' } },
  attachment: { method: 'Inspect', body: { text: 'hi' }, attachment: 'AAEC/w==', compression: 1 },
  'business error': { method: 'Fail', body: { code: 10001, message: '没有 such\norder' } },
  'negative error': { method: 'Fail', body: { code: -7, message: 'below zero' } },
  'framework error': { method: 'Fail', body: { code: 51, message: 'invalid', framework: true } },
  'one way': { method: 'Inspect', body: { text: 'no answer' }, oneWay: true },
};

/** The calls that are made in both directions. HTTP has gzip alone, and no attachments or one-way calls. */
export const FLEET_CASES = (['trpc', 'http'] as const).flatMap((protocol) =>
  Object.entries(CASES)
    .filter(([, call]) => !call.oneWay)
    .filter(([, call]) => protocol === 'trpc' || (!call.attachment && (call.compression ?? 0) <= 1))
    .map(([name, call]) => ({ name: `${protocol}: ${name}`, protocol, call })),
);

export const QUERIES = [
  '',
  'text=a+b%26%E4%B8%96&flag=true&small=-3&ratio=0.5',
  'TEXT=upper&Small=7&unknown=1',
  'flag=1&tags=a&tags=b',
  'tags=one&small=',
  'small=many',
  'flag=perhaps',
];
