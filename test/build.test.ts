import { expect, test } from '@jest/globals';
import { ContainerModule } from 'inversify';
import * as berth from 'mcp-berth';
import { start } from './support/server.ts';

test('bundling leaves each public class its name, which errors and injection messages print', () => {
  const classes = Object.entries(berth).filter(
    ([, value]) => typeof value === 'function' && value.toString().startsWith('class'),
  );
  expect(classes.length).toBeGreaterThan(5);
  expect(classes.map(([, value]) => (value as Function).name)).toEqual(classes.map(([name]) => name));
});

test('a module of another copy of inversify is recognised whatever its class is called, and a look-alike is not', async () => {
  let loaded = 0;
  class Renamed extends ContainerModule {}
  await start({ extensions: [new Renamed(() => void (loaded += 1))] });
  expect(loaded).toBe(1);

  const { ContainerModule: LookAlike } = {
    ContainerModule: class {
      rows = [];
      get id() {
        return 1;
      }
      load() {}
    },
  };
  await expect(start({ extensions: [new LookAlike() as any] })).rejects.toThrow('extensions takes');
});
