import { expect } from '@jest/globals';

/** What a build shows its users, as lines of text that can be compared with another build's. */
export class Surface {
  /** What a user may rely on. */
  readonly offers = new Set<string>();
  /** What a user must supply or handle, each with the offer whose users it binds. */
  readonly demands = new Map<string, string>();

  /** Offers each key of a JSON value, and with `values` each value too. A list's order does not count. */
  offerJson(path: string, json: unknown, { values }: { values: boolean }) {
    this.offers.add(path);
    if (Array.isArray(json)) for (const item of json) this.offerJson(`${path}[]`, item, { values });
    else if (typeof json === 'object' && json !== null)
      for (const [key, item] of Object.entries(json)) this.offerJson(`${path}.${key}`, item, { values });
    else if (values) this.offers.add(`${path} = ${JSON.stringify(json)}`);
  }
}

/**
 * Today's build offers all that the release did, and demands no more of those who used it.
 * `samples` are offers of the release, which show that reading it found each sort of thing.
 */
export function expectKept(old: Surface, today: Surface, samples: string[]) {
  expect(samples.filter((sample) => !old.offers.has(sample))).toEqual([]);
  const lost = [...old.offers].filter((offer) => !today.offers.has(offer));
  const demanded = [...today.demands]
    .filter(([demand, offer]) => old.offers.has(offer) && !old.offers.has(demand) && !old.demands.has(demand))
    .map(([demand]) => demand);
  expect({ lost, demanded }).toEqual({ lost: [], demanded: [] });
}
