import { Code, frameworkError, type RpcError } from '../errors/rpc-error.ts';
import { BALANCERS, hashOf, type Choices, type Weighted } from './balancers.ts';
import { Node, type NodeSetup } from './node.ts';
import type { SchemeNode } from './scheme.ts';
import type { Target } from './target.ts';

interface Choice extends Weighted {
  readonly node: Node;
}

const nameOf = (given: SchemeNode): string => (typeof given === 'string' ? given : given?.address);
const weightOf = (given: SchemeNode): number => (typeof given === 'string' ? 1 : (given?.weight ?? 1));

/** Chooses among a backend's nodes with its balancer, passing over those that are left out. */
export class Selector {
  /** Replicas that start together should not all begin with the same node. */
  #choices: Choices<Choice> = {
    all: [],
    isEven: true,
    heaviest: 0,
    turn: Math.floor(Math.random() * 2 ** 16),
  };
  /** The list that the choices were made from, if that cannot change. */
  #frozen: unknown;
  #retired = false;

  constructor(
    private readonly target: Target,
    private readonly setup: NodeSetup,
  ) {}

  /** Asks the target for its nodes. Rejects with error 131. */
  async refresh(): Promise<void> {
    let list: readonly SchemeNode[];
    try {
      const answer = await this.target.nodes();
      list = Array.isArray(answer) ? answer : [...answer];
    } catch (cause) {
      throw this.#unroutable('the lookup of its nodes failed', { cause });
    }
    if (this.setup.open.closed) throw this.#unroutable('the server has stopped');
    if (list === this.#frozen) return;
    if (!this.#isKnown(list)) this.#adopt(list);
    if (list.length === 0) throw this.#noNodes();
    if (Object.isFrozen(list)) this.#frozen = list;
  }

  /** When all that have not been tried are left out, one of those is better than none. `key` is for `consistent_hash`. */
  pick(tried: readonly Node[], key?: string): Node | undefined {
    if (this.setup.open.closed) return undefined;
    const choices = this.#choices;
    // Another call may have found the list empty since this one read it.
    if (choices.all.length === 0 && tried.length === 0) throw this.#noNodes();
    const isUntried = ({ node }: Choice): boolean => !tried.includes(node);
    const isFit = (choice: Choice): boolean => isUntried(choice) && !choice.node.isLeftOut;
    const balance = BALANCERS[this.target.balancer ?? 'weight_round_robin'];
    const choice =
      balance(choices, (each) => each.weight > 0 && isFit(each), key) ??
      BALANCERS.round_robin(choices, isFit, key) ??
      BALANCERS.round_robin(choices, isUntried, key);
    choice?.node.admit();
    return choice?.node;
  }

  named(name: string): Node | undefined {
    return this.#choices.all.find(({ node }) => node.name === name)?.node;
  }

  /** Whether calls that are bound to `node` should move: it is no longer named, or it is left out and another is not. */
  hasLeft(node: Node): boolean {
    const { all } = this.#choices;
    if (!all.some((choice) => choice.node === node)) return all.length > 0;
    return node.isLeftOut && all.some((choice) => !choice.node.isLeftOut);
  }

  retire(): void {
    this.#retired = true;
    for (const { node } of this.#choices.all) node.link.retire();
  }

  #isKnown(list: readonly SchemeNode[]): boolean {
    const { all } = this.#choices;
    const isSame = ({ node, weight }: Choice, i: number): boolean =>
      node.name === nameOf(list[i]!) && weight === weightOf(list[i]!);
    return list.length === all.length && all.every(isSame);
  }

  #adopt(list: readonly SchemeNode[]): void {
    const before = this.#choices;
    const byName = new Map(before.all.map((choice) => [choice.node.name, choice]));
    const all = list.map((given): Choice => {
      const [name, weight] = [nameOf(given), weightOf(given)];
      const address = typeof name === 'string' ? this.target.addressOf(name) : undefined;
      if (address === undefined) throw this.#unroutable('its scheme gave a node that is not host:port');
      if (!(Number.isFinite(weight) && weight >= 0))
        throw this.#unroutable('its scheme gave a weight that is not a number from 0 up');
      const known = byName.get(name);
      const node = known?.node ?? new Node(name, address, this.setup);
      const choice = { node, weight, hash: hashOf(name), credit: known?.credit ?? 0 };
      byName.set(name, choice);
      return choice;
    });
    // Credit from a time of far higher weights would take as many calls to pay off.
    const total = all.reduce((sum, { weight }) => sum + weight, 0);
    if (all.some(({ credit }) => Math.abs(credit) > total)) for (const choice of all) choice.credit = 0;
    const heaviest = all.reduce((most, { weight }) => Math.max(most, weight), 0);
    const isEven = all.every(({ weight }) => weight === heaviest);
    this.#choices = { all, isEven, heaviest, turn: before.turn };
    this.#frozen = undefined;
    const kept = new Set(all.map(({ node }) => node));
    for (const { node } of before.all) if (!kept.has(node)) node.link.retire();
    if (this.#retired) this.retire();
  }

  /** A name in a registry may be misspelt. Any other target may hold an address or a secret, which callers are not told. */
  #noNodes(): RpcError {
    const name = /^[\w+-]+:\/\/([\w.-]+)$/.exec(this.setup.config.target ?? '')?.[1];
    const isOther = name !== undefined && name !== this.setup.config.name;
    return this.#unroutable(isOther ? `it has no nodes under the name "${name}"` : 'it has no nodes');
  }

  #unroutable(reason: string, options?: { cause: unknown }): RpcError {
    return frameworkError(Code.ClientRoute, `Cannot find ${this.setup.config.name}: ${reason}.`, options);
  }
}
