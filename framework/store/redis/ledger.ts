import { createHash } from 'node:crypto';
import { fitted, sizeOf, type Change, type Ledger, type LedgerLimits, type NewRecord } from '../ledger.ts';
import type { Fields } from '../store.ts';
import { evaluate, NOW } from './scripts.ts';
import { decode, encode } from './table.ts';

const INDEXES = ['ends', 'sizes', 'owned', 'shares', 'leases'];
/** The most expired records that one script takes out of the indexes. */
const BATCH = 100;
/** After a write of this many characters has failed, none is sent for so long. A full Redis reads each before it refuses. */
const LARGE = { size: 65_536, pause: 250 };

/**
 * KEYS: a record, then `INDEXES` (see `Layout`). ARGV: the record's key. Redis expires a record by itself, and `reap`
 * takes it out of the indexes, returning whether more wait for that. If Redis has dropped an index, all begin again,
 * and a record comes back with its next change.
 */
const INDEX = `${NOW}
now = math.floor(now / 1000)
local record, ends, sizes, owned, shares, leases = unpack(KEYS)
local key = ARGV[1]
if redis.call('EXISTS', ends, sizes, owned, shares) % 4 > 0 then redis.call('UNLINK', ends, sizes, owned, shares) end
local function total() return tonumber(redis.call('HGET', sizes, 'bytes') or 0) end
local function share(owner) return tonumber(redis.call('ZSCORE', shares, owner) or 0) end
local function count(owner, growth)
  local bytes = share(owner) + growth
  if bytes > 0 then redis.call('ZADD', shares, bytes, owner) else redis.call('ZREM', shares, owner) end
  redis.call('HSET', sizes, 'bytes', string.format('%.0f', total() + growth))
end
local function forget(key)
  redis.call('ZREM', leases, key)
  redis.call('ZREM', ends, key)
  local noted = redis.call('HGET', sizes, '.' .. key)
  if not noted then return end
  redis.call('HDEL', sizes, '.' .. key)
  redis.call('ZREM', owned, noted:sub(1, 32) .. key)
  count(noted:sub(1, 32), -noted:sub(33))
end
local function reap()
  local expired = redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, ${BATCH})
  for _, key in ipairs(expired) do forget(key) end
  return #expired == ${BATCH}
end
local function note(owner, bytes, last, lease)
  local noted = redis.call('HGET', sizes, '.' .. key)
  redis.call('HSET', record, 'bytes', bytes)
  redis.call('HSET', sizes, '.' .. key, owner .. bytes)
  count(owner, bytes - (noted and noted:sub(33) or 0))
  redis.call('ZADD', ends, last, key)
  redis.call('ZADD', owned, 0, owner .. key)
  if lease == 'none' then redis.call('ZREM', leases, key)
  elseif lease ~= '' then redis.call('ZADD', leases, now + lease, key) end
  local latest = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
  for i = 2, #KEYS do redis.call('PEXPIRE', KEYS[i], string.format('%.0f', latest - now)) end
end`;

/** Further ARGV: owner, ttl, lease, bytes, the four limits, then names and values. */
const CREATE = `${INDEX}
if tonumber(redis.call('HGET', record, 'ends') or 0) > now then return 'exists' end
local owner, bytes = ARGV[2], tonumber(ARGV[5])
local function passed()
  local max, each, room, part = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
  if redis.call('ZCARD', ends) >= max then return 'max' end
  if redis.call('ZLEXCOUNT', owned, '[' .. owner, '(' .. owner .. '\\255') >= each then return 'maxPerOwner' end
  local largest = redis.call('ZRANGE', shares, -1, -1, 'WITHSCORES')[2] or 0
  if total() - math.max(0, largest - part) + bytes > room then return 'maxBytes' end
  if share(owner) + bytes > part then return 'maxBytesPerOwner' end
end
local behind = reap()
if redis.call('ZSCORE', ends, key) then forget(key) end
local limit = passed()
if limit then return behind and 'again' or limit end
if redis.call('EXISTS', record) == 1 then redis.call('UNLINK', record) end
local last = string.format('%.0f', now + ARGV[3])
redis.call('HSET', record, 'owner', owner, 'ends', last)
for i = 10, #ARGV, 2 do redis.call('HSET', record, ARGV[i], ARGV[i + 1]) end
redis.call('PEXPIRE', record, ARGV[3])
note(owner, bytes, last, ARGV[4])
return 'created'`;

/**
 * Further ARGV: lease, whether it must have lapsed, the two limits, then triples of an operation, a name and a value.
 *
 * A full Redis refuses a script only if its first write is one that takes memory. A change that adds little starts
 * with one that does not, so that leases are still renewed, and tasks can be cancelled or fail.
 */
const CHANGE = `${INDEX}
local owner, last, bytes = unpack(redis.call('HMGET', record, 'owner', 'ends', 'bytes'))
if not owner or tonumber(last) <= now then
  forget(key)
  return 0
end
if ARGV[3] == '1' and tonumber(redis.call('ZSCORE', leases, key) or now + 1) > now then return 0 end
local writes, kept, growth = {}, nil, 0
for i = 6, #ARGV, 3 do
  local operation, name = ARGV[i], ARGV[i + 1]
  if operation == 'is' or operation == 'absent' then
    if redis.call('HGET', record, name) ~= (operation == 'is' and ARGV[i + 2]) then return 0 end
  elseif operation == 'keep' then
    kept = kept or {}
    kept[name] = true
  else
    writes[name] = operation == 'set' and ARGV[i + 2]
  end
end
for _, name in ipairs(kept and redis.call('HKEYS', record) or {}) do
  if name:sub(1, 1) == '.' and not kept[name] and not writes[name] then writes[name] = false end
end
for name, value in pairs(writes) do
  if value then growth = growth + #name - 1 + #value end
  if redis.call('HEXISTS', record, name) == 1 then growth = growth - (#name - 1) - redis.call('HSTRLEN', record, name) end
end
if growth > 0 and ARGV[4] ~= '' and (total() + growth > tonumber(ARGV[4]) or share(owner) + growth > tonumber(ARGV[5])) then
  return 'full'
end
if growth < 4096 then redis.call('HDEL', record, 'bytes') else redis.call('HSET', record, 'bytes', bytes) end
for name, value in pairs(writes) do
  if value then redis.call('HSET', record, name, value) else redis.call('HDEL', record, name) end
end
note(owner, bytes + growth, last, ARGV[2])
return 1`;

/** Further ARGV: names, or none for all. Returns names and values. A lease that has outlived its record is removed. */
const GET = `${NOW}
if tonumber(redis.call('HGET', KEYS[1], 'ends') or 0) <= math.floor(now / 1000) then
  if redis.call('ZSCORE', KEYS[6], ARGV[1]) then redis.call('ZREM', KEYS[6], ARGV[1]) end
  return {}
end
if #ARGV == 1 then return redis.call('HGETALL', KEYS[1]) end
local found = {}
for i = 2, #ARGV do
  local value = redis.call('HGET', KEYS[1], ARGV[i])
  if value then found[#found + 1], found[#found + 2] = ARGV[i], value end
end
return found`;

const CURRENT = `${INDEX}
if reap() then return 'again' end`;

/** Further ARGV: how many to skip, and to return. */
const LAPSED = `${CURRENT}
return redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', ARGV[2], ARGV[3])`;

/** Further ARGV: owner, and how many. Returns `<owner><key>` for keys above the one given. */
const KEYS_OF = `${CURRENT}
return redis.call('ZRANGEBYLEX', owned, '(' .. ARGV[2] .. key, '(' .. ARGV[2] .. '\\255', 'LIMIT', 0, ARGV[3])`;

const USAGE = `${CURRENT}
return {redis.call('ZCARD', ends), total()}`;

const digest = (owner: string): string =>
  createHash('sha256').update(owner, 'utf16le').digest('hex').slice(0, 32);

const leaseArgument = (lease: Change['lease']): string | number =>
  lease === null ? 'none' : lease === undefined ? '' : Math.ceil(lease);

const triples = (fields: Partial<Fields>, present: string, absent: string): string[] =>
  Object.entries(fields).flatMap(([name, value]) => [
    value === undefined ? absent : present,
    `.${name}`,
    value ?? '',
  ]);

export class RedisLedger implements Ledger {
  #failure: { error: unknown; until: number } | undefined;

  /** `prefix` may change until the first command is sent, when Redis turns out to be a cluster. */
  constructor(
    private readonly send: <Reply>(command: string[]) => Promise<Reply>,
    private readonly prefix: () => string,
    private readonly room: () => number,
  ) {}

  create(key: string, record: NewRecord, limits: LedgerLimits): ReturnType<Ledger['create']> {
    const { fields, owner, ttl, lease } = record;
    const { max, maxPerOwner, maxBytes, maxBytesPerOwner } = fitted(limits, this.room() / 2);
    const bounds = [max, maxPerOwner, maxBytes, maxBytesPerOwner];
    const facts = [digest(owner), Math.ceil(ttl), leaseArgument(lease), sizeOf(fields)];
    return this.#run(CREATE, key, [...facts, ...bounds, ...encode(fields)]);
  }

  async get(key: string, names?: readonly string[]): Promise<Readonly<Fields> | undefined> {
    // Every record has `ends`, which tells one that has none of the names from none at all.
    const wanted = names ? ['ends', ...names.map((name) => `.${name}`)] : [];
    return decode(await this.#run(GET, key, wanted));
  }

  async change(
    key: string,
    { expect, ifLapsed, set, keep, lease, limits }: Change,
  ): Promise<boolean | 'full'> {
    const steps = [...triples(expect, 'is', 'absent'), ...triples(set, 'set', 'remove')];
    if (keep) steps.push('keep', 'ends', '', ...keep.flatMap((name) => ['keep', `.${name}`, '']));
    const { maxBytes = '', maxBytesPerOwner = '' } = limits ? fitted(limits, this.room()) : {};
    const terms = [leaseArgument(lease), ifLapsed ? 1 : 0, maxBytes, maxBytesPerOwner];
    const reply = await this.#run<number | 'full'>(CHANGE, key, [...terms, ...steps]);
    return reply === 'full' ? reply : reply === 1;
  }

  lapsed(count: number, skip = 0): Promise<string[]> {
    return this.#run(LAPSED, '', [skip, count]);
  }

  async keysOf(owner: string, after: string, count: number): Promise<string[]> {
    const name = digest(owner);
    return (await this.#run<string[]>(KEYS_OF, after, [name, count])).map((entry) =>
      entry.slice(name.length),
    );
  }

  async usage(): Promise<{ records: number; bytes: number }> {
    const [records, bytes] = await this.#run<[number, number]>(USAGE, '', []);
    return { records, bytes };
  }

  async #run<Reply>(script: string, key: string, args: (string | number)[]): Promise<Reply> {
    const keys = [`record:${key}`, ...INDEXES].map((name) => this.prefix() + name);
    const isLarge = args.some((arg) => String(arg).length > LARGE.size);
    if (isLarge && this.#failure && performance.now() < this.#failure.until) throw this.#failure.error;
    for (;;) {
      const reply = await this.send<Reply | 'again'>(evaluate(script, keys, [key, ...args])).catch(
        (error: unknown) => {
          if (isLarge) this.#failure = { error, until: performance.now() + LARGE.pause };
          throw error;
        },
      );
      if (reply !== 'again') return reply;
    }
  }
}
