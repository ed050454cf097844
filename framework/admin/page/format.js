const NOTHING = '–';
const whole = new Intl.NumberFormat('en');
const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat('en', { maximumSignificantDigits: 2 });
const clock = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });

export const count = (value) => whole.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const rate = (value) => (value === null ? NOTHING : (value < 10 ? rough : rounded).format(value));
export const percent = (value) => (value === null ? NOTHING : `${rate(value)}%`);
export const time = (epoch) => clock.format(epoch);

export function duration(ms) {
  if (ms === null) return NOTHING;
  return ms < 999.5 ? `${rate(ms)} ms` : `${rate(ms / 1000)} s`;
}

export function age(ms) {
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 });
  const [unit, size] = units.find(([, length]) => ms >= length) ?? units.at(-1);
  return `${Math.floor(ms / size)} ${unit}`;
}

/** Metrics call whatever the server does not know `_OTHER`. */
export const methodName = ({ name }) => (name === '_OTHER' ? 'unknown methods' : name);
