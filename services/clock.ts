import { Code, RpcError, Service, Settings, Tool } from 'mcp-berth';
import { z } from 'zod';

export class ClockSettings extends Settings(
  z.object({ default_zone: z.string().refine(isZone, 'must be an IANA time zone').default('UTC') }),
) {}

const Query = z.object({
  zone: z.string().max(64).optional().describe('An IANA time zone, such as Asia/Shanghai or Europe/Paris'),
});

const Time = z.object({
  zone: z.string(),
  time: z.string().describe('ISO 8601, with the offset of the zone'),
  weekday: z.string(),
  unix: z.number().describe('Seconds since 1970-01-01T00:00:00Z'),
});

@Service({ name: 'trpc.berth.Clock' })
export class Clock {
  constructor(private readonly settings: ClockSettings) {}

  @Tool({
    name: 'current_time',
    title: 'Current time',
    description: 'Gives the current date and time in a time zone.',
    input: Query,
    output: Time,
    annotations: { readOnlyHint: true, openWorldHint: false },
  })
  now({ zone = this.settings.default_zone }: z.infer<typeof Query>): z.infer<typeof Time> {
    // The message of an RpcError reaches the model, so it says what to try instead.
    if (!isZone(zone))
      throw new RpcError(Code.Validation, `zone: "${zone}" is not a time zone. ${advice(zone)}`);

    const now = new Date();
    const format = new Intl.DateTimeFormat('en', {
      timeZone: zone,
      hourCycle: 'h23',
      weekday: 'long',
      timeZoneName: 'longOffset',
      year: 'numeric',
      ...Object.fromEntries(['month', 'day', 'hour', 'minute', 'second'].map((unit) => [unit, '2-digit'])),
    });
    const part = Object.fromEntries(format.formatToParts(now).map(({ type, value }) => [type, value]));
    const offset = part.timeZoneName!.slice('GMT'.length) || '+00:00';
    return {
      zone,
      time: `${part.year}-${part.month}-${part.day}T${part.hour}:${part.minute}:${part.second}${offset}`,
      weekday: part.weekday!,
      unix: Math.floor(now.getTime() / 1000),
    };
  }
}

function isZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone }));
  } catch {
    return false;
  }
}

function advice(text: string): string {
  const city = text.split('/').at(-1)!.replaceAll(' ', '_').toLowerCase();
  const match = Intl.supportedValuesOf('timeZone').find((zone) => zone.toLowerCase().endsWith(`/${city}`));
  return match ? `Did you mean ${match}?` : 'Use an IANA name, such as Asia/Shanghai.';
}
