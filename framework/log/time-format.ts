type Part = (date: Date) => string;

const DEFAULT_LAYOUT = '2006-01-02 15:04:05.000';
const MONTHS = 'January February March April May June July August September October November December';
const DAYS = 'Sunday Monday Tuesday Wednesday Thursday Friday Saturday';
const TOKEN =
  /(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|[-Z]07(?::?00)?|[.,](?:0+|9+)(?!\d)|2006|_2(?!006)|0[1-6]|15|PM|pm|[1-5])/;

const pad = (value: number, width = 2): string => String(value).padStart(width, '0');
const month: Part = (date) => MONTHS.split(' ')[date.getMonth()] ?? '';
const weekday: Part = (date) => DAYS.split(' ')[date.getDay()] ?? '';
const hour12 = (date: Date): number => date.getHours() % 12 || 12;

const PARTS = new Map<string, Part>([
  ['2006', (date) => String(date.getFullYear())],
  ['06', (date) => pad(date.getFullYear() % 100)],
  ['January', month],
  ['Jan', (date) => month(date).slice(0, 3)],
  ['01', (date) => pad(date.getMonth() + 1)],
  ['1', (date) => String(date.getMonth() + 1)],
  ['Monday', weekday],
  ['Mon', (date) => weekday(date).slice(0, 3)],
  ['02', (date) => pad(date.getDate())],
  ['_2', (date) => String(date.getDate()).padStart(2)],
  ['2', (date) => String(date.getDate())],
  ['15', (date) => pad(date.getHours())],
  ['03', (date) => pad(hour12(date))],
  ['3', (date) => String(hour12(date))],
  ['04', (date) => pad(date.getMinutes())],
  ['4', (date) => String(date.getMinutes())],
  ['05', (date) => pad(date.getSeconds())],
  ['5', (date) => String(date.getSeconds())],
  ['PM', (date) => (date.getHours() < 12 ? 'AM' : 'PM')],
  ['pm', (date) => (date.getHours() < 12 ? 'am' : 'pm')],
  ['MST', (date) => (date.getTimezoneOffset() === 0 ? 'UTC' : zone('-0700', date))],
]);

function zone(token: string, date: Date): string {
  const east = -date.getTimezoneOffset();
  if (east === 0 && token.startsWith('Z')) return 'Z';
  const minutes = Math.abs(east);
  const digits = token
    .slice(1)
    .replace(/07|00/g, (at) => pad(at === '07' ? Math.floor(minutes / 60) : minutes % 60));
  return (east < 0 ? '-' : '+') + digits;
}

function fraction(token: string, date: Date): string {
  const text = (token.charAt(0) + pad(date.getMilliseconds(), 3))
    .padEnd(token.length, '0')
    .slice(0, token.length);
  return token.endsWith('9') ? text.replace(/[.,]?0*$/, '') : text;
}

/** Compiles `time_fmt`: an epoch unit, which gives a number, or a Go layout, which gives local time. */
export function timeFormat(layout: string | undefined): {
  numeric: boolean;
  format: (now: number) => string;
} {
  if (layout === 'seconds') return { numeric: true, format: (now) => String(now / 1000) };
  if (layout === 'milliseconds') return { numeric: true, format: String };
  if (layout === 'nanoseconds') return { numeric: true, format: (now) => `${now}000000` };
  const parts = (layout || DEFAULT_LAYOUT).split(TOKEN).map((token, index): Part => {
    if (index % 2 === 0) return () => token;
    return PARTS.get(token) ?? ((date) => (/^[.,]/.test(token) ? fraction : zone)(token, date));
  });
  return {
    numeric: false,
    format(now) {
      const date = new Date(now);
      let text = '';
      for (const part of parts) text += part(date);
      return text;
    },
  };
}
