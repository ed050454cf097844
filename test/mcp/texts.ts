import fc from 'fast-check';

export const SEED = 20_260_728;

const FRAMING = [
  '\n',
  '\r',
  '\n\n',
  '\u2028',
  '\u2029',
  '\u0085',
  'data: ',
  'id: 1',
  ':',
  '"',
  '\\',
  '\0',
  '\ufeff',
  '\ud800',
  '好',
  '😀',
];

/** Text that is rich in what ends lines, events and strings. */
export const awkwardText = fc.string({
  unit: fc.oneof(fc.constantFrom(...FRAMING), fc.string({ unit: 'binary', minLength: 1, maxLength: 1 })),
  maxLength: 20,
});
