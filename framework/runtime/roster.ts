/**
 * A collection whose members come and go with every call. A `Set` or `Map` used that way keeps rebuilding its table,
 * and V8's discarded tables hold on to ended calls until a full collection, which costs a tenth of a call's CPU.
 */
export class Roster<T extends object> {
  size = 0;
  #members: (T | undefined)[] = [];
  #free: number[] = [];

  /** Gives the place to pass to `remove`. */
  add(member: T): number {
    const place = this.#free.pop() ?? this.#members.length;
    this.#members[place] = member;
    this.size++;
    return place;
  }

  /** Does nothing if the member has left already. */
  remove(member: T, place: number): void {
    if (this.#members[place] !== member) return;
    this.#members[place] = undefined;
    this.#free.push(place);
    if (--this.size === 0 && this.#free.length > 1000) [this.#members, this.#free] = [[], []];
  }

  /** A copy, so members may leave while it is read. */
  list(): T[] {
    return this.#members.filter((member) => member !== undefined);
  }
}
