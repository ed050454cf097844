import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import {
  ContainerModule,
  inject,
  injectable,
  multiInject,
  optional,
  postConstruct,
  preDestroy,
} from 'inversify';
import { Logger, Service, Settings, Tool } from 'mcp-berth';
import { z } from 'zod';
import { line } from '../http/support.ts';
import { connect } from '../support/clients.ts';
import { start, type Setup } from '../support/server.ts';

const ask = async (url: string | undefined, name: string) =>
  (await (await connect('2026', `${url}/mcp`)).callTool({ name })).content[0].text;
const answerOf = async (setup: Setup, name: string) => ask((await start(setup)).url, name);

class ShopSettings extends Settings(z.object({ currency: z.string(), limit: z.number().default(5) })) {}

@injectable()
class Tally {
  count = 0;
}

@injectable()
class Prices {
  constructor(readonly settings: ShopSettings) {}
}

@Service()
class Shop {
  #own = 0;
  constructor(
    private readonly tally: Tally,
    private readonly prices: Prices,
  ) {}
  @Tool()
  visit() {
    const { currency, limit } = this.prices.settings;
    return `${currency} ${limit} own ${++this.#own} all ${++this.tally.count}`;
  }
}

test('each service has its own instance and settings, and other classes are shared', async () => {
  const text = `server:
  protocol: http_no_protocol
  service:
    - { name: a, settings: { currency: CNY } }
    - { name: b, settings: { currency: EUR, limit: 9 } }`;
  const { server } = await start({
    text,
    classes: [Shop],
    register: (_, all) => all.service('b').register(Shop),
  });
  const answers: string[] = [];
  for (const name of ['a', 'a', 'b']) answers.push(await ask(server.service(name).url, 'visit'));
  expect(answers).toEqual(['CNY 5 own 1 all 1', 'CNY 5 own 2 all 2', 'EUR 9 own 1 all 3']);
});

test('two servers in one process share nothing', async () => {
  const setup = { classes: [Shop], service: { settings: { currency: 'CNY' } } };
  const [first, second] = [await start(setup), await start(setup)];
  await ask(first.url, 'visit');
  expect(await second.metric('mcp_server_operation_duration_seconds_count')).toBe(0);
  expect(second.logText()).not.toContain('visit');
  await first.server.close();
  expect(await ask(second.url, 'visit')).toBe('CNY 5 own 1 all 1');
});

test('every faulty setting is named by its key', async () => {
  await expect(start({ classes: [Shop], service: { settings: { limit: 'many' } } })).rejects.toMatchObject({
    problems: expect.arrayContaining(
      ['currency', 'limit'].map((key) =>
        expect.objectContaining({ key: `server.service[0].settings.${key}` }),
      ),
    ),
  });
});

describe('providers', () => {
  function classes(trail: string[], failing?: string) {
    const step = async (name: string, delay: number) => {
      await sleep(delay);
      if (name === failing) throw new Error('connection refused');
      trail.push(name);
    };
    @injectable()
    class Pool {
      @postConstruct() start() {
        return step('+pool', 20);
      }
      @preDestroy() stop() {
        return step('-pool', 0);
      }
    }
    @injectable()
    class Repository {
      constructor(readonly pool: Pool) {}
      @postConstruct() start() {
        return step('+repository', 10);
      }
      @preDestroy() stop() {
        return step('-repository', 10);
      }
    }
    @Service()
    class Orders {
      constructor(
        readonly repository: Repository,
        readonly pool: Pool,
      ) {}
      @postConstruct() start() {
        return step('+orders', 0);
      }
      @preDestroy() stop() {
        return step('-orders', 20);
      }
      @Tool() same() {
        return String(this.pool === this.repository.pool);
      }
    }
    return [Orders];
  }

  test('start before the server listens, dependencies first, and stop in reverse', async () => {
    const trail: string[] = [];
    const { url, server } = await start({ classes: classes(trail) });
    expect(trail.splice(0)).toEqual(['+pool', '+repository', '+orders']);
    expect(await ask(url, 'same')).toBe('true');
    await server.close();
    expect(trail).toEqual(['-orders', '-repository', '-pool']);
  });

  test('one that cannot start is named, and those before it are stopped', async () => {
    const trail: string[] = [];
    await expect(start({ classes: classes(trail, '+repository') })).rejects.toThrow(
      'Repository could not be started: connection refused',
    );
    expect(trail).toEqual(['+pool', '-pool']);
  });

  test('one that cannot stop is logged, and the rest are stopped', async () => {
    const trail: string[] = [];
    const { server, logText } = await start({ classes: classes(trail, '-repository') });
    await server.close();
    expect(trail.slice(3)).toEqual(['-orders', '-pool']);
    expect(logText()).toContain('Repository failed to stop');
  });
});

test('a ContainerModule binds interfaces, factories and lists, and replaces classes', async () => {
  interface Mailer {
    send(): string;
  }
  @injectable()
  class Smtp implements Mailer {
    constructor(
      private readonly tally: Tally,
      private readonly logger: Logger,
    ) {}
    send() {
      this.logger.info('mail sent');
      return `smtp ${this.tally.count}`;
    }
  }
  @Service()
  class Post {
    @inject('region') region!: string;
    constructor(
      @inject('mailer') private readonly mailer: Mailer,
      @multiInject('word') private readonly words: string[],
      @inject('absent') @optional() private readonly absent?: string,
    ) {}
    @Tool() post() {
      return `${this.mailer.send()} ${this.region} ${this.words.join()} ${this.absent}`;
    }
  }
  const closed: string[] = [];
  const bindings = new ContainerModule(({ bind }) => {
    bind('mailer').to(Smtp);
    bind(Tally).toConstantValue({ count: 42 });
    bind<string>('region')
      .toDynamicValue(() => sleep(5, 'south'))
      .inSingletonScope()
      .onDeactivation((region) => void closed.push(region));
    for (const word of ['a', 'b']) bind('word').toConstantValue(word);
  });
  const running = await start({ classes: [Post], extensions: [bindings] });
  expect(await ask(running.url, 'post')).toBe('smtp 42 south a,b undefined');
  await line(running, 'mail sent');
  await running.server.close();
  expect(closed).toEqual(['south']);
});

describe('a subclass', () => {
  @injectable()
  abstract class Base {
    ready = 'cold';
    constructor(readonly tally: Tally) {}
    @postConstruct() warm() {
      this.ready = 'warm';
    }
    @Tool() state() {
      return `${this.ready} ${this.tally.count}`;
    }
  }
  abstract class Middle extends Base {}

  test('inherits its constructor, tools and start, through several levels', async () => {
    @Service()
    class Child extends Middle {}
    expect(await answerOf({ classes: [Child] }, 'state')).toBe('warm 0');
  });

  test('can have a constructor of its own, and override a tool', async () => {
    @Service()
    class Child extends Middle {
      constructor() {
        super({ count: 7 });
      }
      override state() {
        return `child ${super.state()}`;
      }
    }
    expect(await answerOf({ classes: [Child] }, 'state')).toBe('child warm 7');
  });

  test('inherits in the same way as a provider, and may extend a class of Node', async () => {
    @injectable()
    class Provider extends Middle {}
    @Service()
    class User extends EventEmitter {
      @inject(Provider) provider!: Provider;
      @Tool() state() {
        return this.provider.state();
      }
    }
    expect(await answerOf({ classes: [User] }, 'state')).toBe('warm 0');
  });

  test('of an unmarked class with a constructor is told to mark it', async () => {
    class Unmarked {
      constructor(readonly tally: Tally) {}
    }
    @Service()
    class Child extends Unmarked {}
    await expect(start({ classes: [Child] })).rejects.toThrow('Mark Unmarked, whose constructor it inherits');
  });
});

test('everything that cannot be injected is named at once, with its cure', async () => {
  interface Shape {
    sides: number;
  }
  class Unmarked {}
  @injectable()
  class Hen {
    constructor(@inject('egg') readonly egg: unknown) {}
  }
  @injectable()
  class Egg {
    constructor(readonly hen: Hen) {}
  }
  @Service()
  class Needy {
    constructor(
      readonly a: Shape,
      readonly b: Unmarked,
      @inject('db') readonly c: unknown,
      readonly d: Hen,
    ) {}
  }
  const extensions = [new ContainerModule(({ bind }) => void bind('egg').to(Egg))];
  const { problems } = await start({ classes: [Needy], extensions }).catch((error) => error);
  expect(problems.map(({ message, fix }) => `${message} ${fix}`)).toEqual([
    expect.stringMatching(/^parameter 1 of Needy .* not known at run time .*@inject\(token\)/),
    expect.stringMatching(/^parameter 2 of Needy .* Mark Unmarked with @injectable/),
    expect.stringMatching(/^parameter 3 of Needy .* nothing provides db/),
    expect.stringContaining('Needy -> Hen -> Egg -> Hen'),
  ]);
});

test('a compiler that emits no decorator metadata is named, and @inject is enough there', async () => {
  const compiledByEsbuild = (explicit: boolean) => {
    class Bare {
      constructor(readonly tally: Tally) {}
      count() {
        return String(this.tally.count);
      }
    }
    Tool()(Bare.prototype, 'count', Object.getOwnPropertyDescriptor(Bare.prototype, 'count')!);
    if (explicit) inject(Tally)(Bare, undefined, 0);
    Service()(Bare);
    return { classes: [Bare] };
  };
  await expect(start(compiledByEsbuild(false))).rejects.toThrow('emits no decorator metadata');
  expect(await answerOf(compiledByEsbuild(true), 'count')).toBe('0');
});
