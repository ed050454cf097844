// An upstream of 2025-11-25 tells of a URL elicitation's end outside any request, and names it by its id alone.
import { LRUCache } from 'lru-cache';
import { isObject } from '../../codec/json.ts';
import type { Params } from '../../transport/mcp/messages.ts';
import type { Party } from './party.ts';

const KEPT = { max: 1000, ttl: 3_600_000 };
const MAX_ID_LENGTH = 1024;

/** Who was given each `elicitationId` of one connection. */
export class UrlElicitations {
  readonly #given = new LRUCache<string, { identity: string | undefined; tell: (() => void) | undefined }>(
    KEPT,
  );

  /** `params` are those of a question, or one of the `elicitations` of error -32042. */
  given(party: Party, params: unknown): void {
    const id = isObject(params) ? params['elicitationId'] : undefined;
    if (typeof id !== 'string' || id.length > MAX_ID_LENGTH) return;
    const { identity } = party;
    const earlier = this.#given.get(id);
    // Of an id that two clients have, it is not known whose user has finished.
    if (earlier && (identity === undefined || earlier.identity !== identity))
      this.#given.set(id, { identity: undefined, tell: undefined });
    else this.#given.set(id, { identity, tell: party.completionOf(id) });
  }

  completed({ elicitationId: id }: Params): void {
    if (typeof id !== 'string') return;
    const tell = this.#given.get(id)?.tell;
    this.#given.delete(id);
    tell?.();
  }
}
