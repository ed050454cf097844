// Joins a retry on one replica to the call that is parked on another, the holder. Nothing is kept in the store: the
// retry's replica asks until it has the whole outcome, so either may miss a message.
import { randomBytes } from 'node:crypto';
import { Seal, sealFor } from '../../../auth/seal.ts';
import type { Subject } from '../../../auth/subject.ts';
import type { ClientLogLevel } from '../../../call/context.ts';
import { Code, frameworkError, type RpcError } from '../../../errors/rpc-error.ts';
import { within } from '../../../runtime/timers.ts';
import { keepListening } from '../../../store/keep-listening.ts';
import type { Unsubscribe } from '../../../store/store.ts';
import type { Endpoint } from '../../endpoint.ts';
import { exactJson, parseExact, type Params } from '../../../transport/mcp/messages.ts';
import type { Follower, Join, Notice } from './outcome.ts';

/** `have` is how many characters of the outcome have arrived. `answers` are left out once the holder has replied. */
interface Follow {
  type: 'follow';
  from: string;
  round: string;
  answers: Params | undefined;
  progress: boolean;
  level: ClientLogLevel | undefined;
  have: number;
  /** The retry's `Subject`, beside `answers`, for a holder that has asked for it. */
  sealed?: string | undefined;
}
type ToHolder = Follow | { type: 'leave'; cancelled: boolean };
type FromHolder =
  | { type: 'running' }
  | { type: 'notice'; notice: Notice }
  | { type: 'piece'; at: number; of: number; text: string };
/** What replicas send to each other's channel. `v` is the version of the format, and `id` names one retry. */
type Envelope = { v: 1; id: string } & (ToHolder | FromHolder);

/**
 * How long a retry waits for a holder that is not listening, and for one that it cannot hear for any other reason. That
 * is less than the default heartbeat, after which a response has begun and cannot get 503.
 */
const PATIENCE = { absent: 5000, silent: 10_000 };
const PAUSE = { heard: 1000, unheard: 200 };
/** Outcomes travel a piece at a time, and share a size, since Redis drops a subscriber for which much is waiting. */
const PIECE = { most: 256 * 1024, least: 4096, together: 2 * 1024 * 1024 };
/** Notices are dropped while this many characters of them are on their way to the store. */
const MAX_NOTICES = 4 * 1024 * 1024;
const NOTICE_OVERHEAD = 1024;

const newName = (): string => randomBytes(9).toString('base64url');

/** A retry on another replica, as the holder knows it. */
interface Guest {
  outcome: string | undefined;
  leave(cancelled: boolean): void;
  /** Forgets a retry whose replica has fallen silent. The method goes on, since the client may send it again. */
  expiry: NodeJS.Timeout;
}

export class ParkingRelay {
  readonly name = newName();
  /** By the id of a retry: those from other replicas, and those here that follow a call elsewhere. */
  readonly #guests = new Map<string, Guest>();
  readonly #following = new Map<string, (message: FromHolder) => void>();
  #listening: Promise<Unsubscribe> | undefined;
  #seal: Seal | undefined;
  #notices = 0;
  #onNoGuests: (() => void) | undefined;

  /** `join` leads to the calls that are parked here. */
  constructor(
    private readonly endpoint: Endpoint,
    private readonly join: Join,
  ) {}

  get seal(): Seal {
    return (this.#seal ??= new Seal());
  }

  /** Never rejects. If the store is down, it listens once that is back. */
  async listen(): Promise<void> {
    const { store, app } = this.endpoint.service;
    if (!app.hasSharedStore) return;
    const message = (text: string): void => this.#hear(parseExact(text) as Envelope);
    await (this.#listening ??= keepListening(
      () => store.subscribe(this.#channel(this.name), { message }),
      () => undefined,
    ));
  }

  /** The way to the calls that are parked on `holder`, whose public `key` a retry's token is sealed for. */
  to(holder: string, key: string | undefined): Join {
    return (round, answers, follower) => {
      const id = newName();
      const sealed = key && follower.subject && sealFor(key, round, follower.subject);
      this.#follow(id, holder, { round, answers, sealed }, follower).catch((error: RpcError) =>
        follower.fail?.(error),
      );
      return (cancelled) => {
        if (this.#following.delete(id)) this.#leave(id, holder, cancelled);
      };
    };
  }

  /** Waits until the other replicas have fetched their outcomes. */
  async close(): Promise<void> {
    if (this.#guests.size > 0) await new Promise<void>((resolve) => (this.#onNoGuests = resolve));
    await (
      await this.#listening
    )?.();
  }

  async #follow(
    id: string,
    holder: string,
    sent: Pick<Follow, 'round' | 'answers' | 'sealed'>,
    follower: Follower,
  ): Promise<void> {
    if (!this.endpoint.service.app.hasSharedStore) throw holderGone();
    const { progress, level } = follower;
    const follow: Follow = { type: 'follow', from: this.name, ...sent, progress, level, have: 0 };
    let outcome = '';
    let length = 0;
    let whole = false;
    let lastHeard = performance.now();
    let absentSince: number | undefined;
    let wake: (() => void) | undefined;
    this.#following.set(id, (message) => {
      lastHeard = performance.now();
      follow.answers = follow.sealed = undefined;
      if (message.type === 'notice') follower.notice(message.notice);
      if (message.type !== 'piece' || message.at !== outcome.length) return;
      // A holder that has forgotten the outcome halfway sends an error in its place.
      outcome = message.at === 0 || message.of === length ? outcome + message.text : '';
      length = message.of;
      follow.have = outcome.length;
      whole = outcome.length === length;
      if (whole) follower.settle(outcome);
      wake?.();
    });
    try {
      await this.listen();
      do {
        const piece = new Promise<void>((resolve) => (wake = resolve));
        // Undefined if the store is down.
        const heard = await this.#send(holder, id, follow).catch(() => undefined);
        const now = performance.now();
        absentSince = heard === false ? (absentSince ?? now) : undefined;
        if (now - (absentSince ?? now) > PATIENCE.absent) throw holderGone();
        if (now - lastHeard > PATIENCE.silent) throw holderSilent();
        await within(heard ? PAUSE.heard : PAUSE.unheard, piece);
      } while (this.#following.has(id) && !whole);
    } finally {
      if (this.#following.delete(id)) this.#leave(id, holder, false);
    }
  }

  #leave(id: string, holder: string, cancelled: boolean): void {
    const { writes } = this.endpoint;
    const tell = async (): Promise<void> => {
      // It must not overtake the message that makes the holder know this retry.
      await this.listen();
      if (!(await this.#send(holder, id, { type: 'leave', cancelled })) && cancelled) throw holderGone();
    };
    writes.finishBeforeClosing(
      writes.retry(tell, 0, (waited) => waited < PATIENCE.absent && !writes.isClosing),
    );
  }

  #hear(envelope: Envelope): void {
    const { id } = envelope;
    if (envelope.v !== 1) return;
    if (envelope.type === 'leave') this.#dismiss(id, envelope.cancelled);
    else if (envelope.type === 'follow') this.#serve(id, envelope);
    else this.#following.get(id)?.(envelope);
  }

  #serve(id: string, { from, round, answers = {}, progress, level, have, sealed }: Follow): void {
    const reply = ({ outcome }: Guest): void => {
      const size = Math.min(
        PIECE.most,
        Math.max(PIECE.least, Math.floor(PIECE.together / this.#guests.size)),
      );
      const message: FromHolder =
        outcome === undefined
          ? { type: 'running' }
          : { type: 'piece', at: have, of: outcome.length, text: outcome.slice(have, have + size) };
      this.#send(from, id, message).catch(() => undefined);
    };
    const known = this.#guests.get(id);
    known?.expiry.refresh();
    if (known) return reply(known);

    const expiry = setTimeout(() => this.#dismiss(id, false), PATIENCE.silent).unref();
    const guest: Guest = { outcome: undefined, leave: () => undefined, expiry };
    this.#guests.set(id, guest);
    guest.leave = this.join(round, answers, {
      progress,
      level,
      subject: this.#seal?.open<Subject>(sealed, round),
      notice: (notice) => this.#notify(from, id, notice),
      settle: (outcome) => {
        guest.outcome = outcome;
        reply(guest);
      },
    });
    if (guest.outcome === undefined) reply(guest);
  }

  #dismiss(id: string, cancelled: boolean): void {
    const guest = this.#guests.get(id);
    this.#guests.delete(id);
    clearTimeout(guest?.expiry);
    guest?.leave(cancelled);
    if (this.#guests.size === 0) this.#onNoGuests?.();
  }

  #notify(replica: string, id: string, notice: Notice): void {
    const size = JSON.stringify(notice).length + NOTICE_OVERHEAD;
    if (this.#notices + size > MAX_NOTICES) return;
    this.#notices += size;
    const sent = (): void => void (this.#notices -= size);
    this.#send(replica, id, { type: 'notice', notice }).then(sent, sent);
  }

  async #send(replica: string, id: string, message: ToHolder | FromHolder): Promise<boolean> {
    const envelope: Envelope = { v: 1, id, ...message };
    return this.endpoint.service.store.publish(this.#channel(replica), exactJson(envelope));
  }

  #channel(replica: string): string {
    return `parked:${this.endpoint.service.name}:${replica}`;
  }
}

function holderGone(): RpcError {
  const message =
    'The server that was running this call has stopped, so its outcome is not known. It was not run again.';
  return frameworkError(Code.System, message);
}

function holderSilent(): RpcError {
  const message = 'The server that runs this call cannot be reached. Send the same request again in 1 s.';
  return frameworkError(Code.System, message, { status: 503, retryAfter: 1000 });
}
