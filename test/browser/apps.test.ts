import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, describe, expect, jest, test } from '@jest/globals';
import { Service, Tool } from 'mcp-berth';
import { z } from 'zod';
import { Counter } from '../../docs/examples/counter/counter.ts';
import { berth, freePort } from '../support/berth.ts';
import { connect, type Way } from '../support/clients.ts';
import { start } from '../support/server.ts';
import { until } from '../support/until.ts';
import { gateway } from '../upstreams/support.ts';
import { showApp, WITH_APPS } from './app-host.ts';

jest.setTimeout(60_000);

const HTML = '<img src=x onerror=alert(1)><h2>hi</h2>';

let mcp: string;
beforeAll(async () => {
  const env = { PORT: 0, METRICS_PORT: 0, HTTP_PORT: 0, TRPC_PORT: 0, ADMIN_PORT: await freePort() };
  [, mcp] = await berth(['serve'], { env }).printed(/Streamable HTTP: (\S+)/);
});

const host = (way: Way = '2026', url = mcp) => connect(way, url, { capabilities: WITH_APPS });

const names = (view) => view.locator('li b').allTextContents();
const colorOf = (view) => view.locator('body').evaluate((body) => getComputedStyle(body).backgroundColor);

/** With SCREENSHOTS set to a folder, the tests leave pictures there. */
async function shoot(page, name: string) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.locator('iframe').screenshot({ path: join(folder, `${name}.png`) });
}

async function untilItFits(page, view) {
  const height = async (locator) => Math.ceil((await locator.boundingBox()).height);
  await until(async () => (await height(page.locator('iframe'))) === (await height(view.locator('body'))));
}

test('the view shows a result, and its button calls a tool', async () => {
  const { page, view, calls } = await showApp(await host('2025'), 'find_division', {
    query: '朝阳',
    limit: 6,
  });
  await view.getByRole('heading', { name: 'Matches for “朝阳”' }).waitFor();
  expect((await names(view)).slice(0, 3)).toEqual(['朝阳市', '朝阳区', '朝阳县']);
  expect(await view.getByRole('status').innerText()).toMatch(/^6 of \d+ divisions$/);
  await untilItFits(page, view);
  await shoot(page, 'matches');

  await view.getByRole('button', { name: '211300' }).click();
  await view.getByRole('heading', { name: '朝阳市' }).waitFor();
  expect(calls).toEqual([{ name: 'list_subdivisions', arguments: { code: '211300' } }]);
  expect(await names(view)).toEqual([
    '双塔区',
    '龙城区',
    '朝阳县',
    '建平县',
    '喀喇沁左翼蒙古族自治县',
    '北票市',
    '凌源市',
    '市辖区',
  ]);
  await untilItFits(page, view);
  await shoot(page, 'subdivisions');
});

test('the keyboard goes down to townships and back, and keeps its place', async () => {
  const { page, view, calls } = await showApp(
    await host(),
    'list_subdivisions',
    { code: '4403' },
    { width: 360 },
  );
  await view.getByRole('heading', { name: '广东省深圳市' }).waitFor();
  await untilItFits(page, view);
  await view.getByRole('button').first().focus();
  for (const key of ['Tab', 'Enter']) await page.keyboard.press(key);
  await view.getByRole('heading', { name: '福田区' }).waitFor();
  expect(await view.getByRole('status').innerText()).toBe('11 townships');
  expect(await view.locator('li button').count()).toBe(0);
  await untilItFits(page, view);
  await shoot(page, 'narrow');

  for (const key of ['Shift+Tab', 'Enter']) await page.keyboard.press(key);
  await view.getByRole('heading', { name: '广东省深圳市' }).waitFor();
  expect(await view.locator(':focus b').innerText()).toBe('福田区');
  expect(calls).toHaveLength(1);
});

test("it follows the host's theme and colours", async () => {
  const showing = { context: { theme: 'dark' } };
  const { page, view, bridge } = await showApp(
    await host(),
    'find_division',
    { query: '朝阳', limit: 6 },
    showing,
  );
  await view.getByRole('listitem').first().waitFor();
  expect(await colorOf(view)).toBe('rgb(28, 29, 33)');
  await untilItFits(page, view);
  await shoot(page, 'matches-dark');

  const variables = { '--color-background-primary': 'light-dark(rgb(250, 249, 245), black)' };
  await bridge('sendHostContextChange', { theme: 'light', styles: { variables } });
  await until(async () => (await colorOf(view)) === 'rgb(250, 249, 245)');
});

test('it says when nothing matches, and text stays text', async () => {
  const { page, view, bridge } = await showApp(await host(), 'find_division', { query: HTML });
  await view.getByText('No division matches.').waitFor();
  expect(await view.getByRole('heading').allTextContents()).toEqual([`Matches for “${HTML}”`]);
  await untilItFits(page, view);
  await shoot(page, 'empty');

  const divisions = [{ code: HTML, name: HTML, level: HTML, full_name: HTML + HTML }];
  await bridge('sendToolResult', {
    content: [{ type: 'text', text: JSON.stringify({ total: 1, divisions }) }],
  });
  await view.getByRole('listitem').waitFor();
  expect(await names(view)).toEqual([HTML]);
  expect(await view.locator('img, h2').count()).toBe(0);
});

test("it shows a tool's error, and keeps its list when a button's call fails", async () => {
  const client = await host();
  const { page, view, bridge } = await showApp(client, 'list_subdivisions', { code: '99' });
  await view.getByRole('alert').getByText('no division has the code 99').waitFor();

  await bridge(
    'sendToolResult',
    await client.callTool({ name: 'find_division', arguments: { query: '4403' } }),
  );
  await client.close();
  await view.getByRole('button').click();
  await view.getByRole('alert').getByText('深圳市 could not be opened.').waitFor();
  expect(await names(view)).toEqual(['深圳市']);
  await untilItFits(page, view);
  await shoot(page, 'error');
});

test('it waits, hears of a cancellation, and has no buttons where the host calls no tools', async () => {
  const client = await host();
  const { view, bridge } = await showApp(
    client,
    'list_subdivisions',
    {},
    { pending: true, capabilities: {} },
  );
  expect(await view.getByRole('status').innerText()).toBe('Looking up…');
  await bridge('sendToolCancelled', { reason: 'user' });
  await view.getByText('The look-up was cancelled.').waitFor();

  await bridge('sendToolResult', await client.callTool({ name: 'list_subdivisions', arguments: {} }));
  // The Inspector can send a result without its arguments.
  await view.getByRole('listitem').first().waitFor();
  expect(await view.getByRole('heading').innerText()).toBe('Divisions of China');
  await bridge('sendToolInput', { arguments: {} });
  await view.getByRole('heading', { name: 'Provinces' }).waitFor();
  expect([(await names(view)).length, await view.getByRole('button').count()]).toEqual([34, 0]);
  expect(await bridge('teardownResource', {})).toEqual({});
});

test('a slow or odd answer, a double click and a low frame do not upset it', async () => {
  const client = await host();
  let answer;
  const stub = {
    listTools: () => client.listTools(),
    readResource: (params) => client.readResource(params),
    callTool: async (params) => (await answer) ?? client.callTool(params),
  };
  const showing = { width: 260, context: { containerDimensions: { maxHeight: 300 } } };
  const { page, view, calls } = await showApp(stub, 'list_subdivisions', {}, showing);
  const hebei = view.getByRole('button', { name: '河北' });
  await until(async () => (await page.locator('iframe').boundingBox()).height === 300);

  answer = { content: [{ type: 'text', text: '{"note":"cut"}' }] };
  await hebei.click();
  await view.getByRole('alert').getByText('no list of divisions').waitFor();
  expect(await view.getByRole('heading').innerText()).toBe('Provinces');
  await shoot(page, 'low');

  let release;
  answer = new Promise((resolve) => (release = resolve));
  for (const key of ['Enter', 'Enter']) await hebei.press(key);
  await page.evaluate("document.body.appendChild(document.createElement('input')).focus()");
  release();
  await view.getByRole('heading', { name: '河北省' }).waitFor();
  expect(await page.evaluate('document.activeElement.tagName')).toBe('INPUT');

  await view.getByRole('button', { name: '石家庄' }).dispatchEvent('click', { detail: 2 });
  await view.locator('body').evaluate(() => {
    const params = { theme: 'dark' };
    postMessage({ jsonrpc: '2.0', method: 'ui/notifications/host-context-changed', params }, '*');
  });
  await view.getByRole('button', { name: '唐山' }).click();
  await view.getByRole('heading', { name: '唐山市' }).waitFor();
  expect(calls.map((call: any) => call.arguments.code.slice(0, 4))).toEqual(['1300', '1300', '1302']);
  expect(await colorOf(view)).toBe('rgb(255, 255, 255)');
});

test("the manual's view calls its app-only tool", async () => {
  const client = await host('2025', (await start({ classes: [Counter] })).mcp);
  const { view, calls, bridge } = await showApp(client, 'show_counter');
  await view.getByRole('status').getByText('0').waitFor();
  await view.getByRole('button').click();
  await view.getByRole('status').getByText('1').waitFor();
  expect(calls).toEqual([{ name: 'add_one', arguments: {} }]);
  expect(await bridge('teardownResource', {})).toEqual({});
});

describe("the manual's view of a task", () => {
  const folder = mkdtempSync(join(tmpdir(), 'berth-view-'));
  afterAll(() => rmSync(folder, { recursive: true }));
  const html = pathToFileURL(join(folder, 'counter.html'));
  const [, follows] = /```js\n(function show[^`]+)```/.exec(readFileSync('docs/apps.md', 'utf8'));
  const plain = readFileSync('docs/examples/counter/counter.html', 'utf8');
  writeFileSync(html, plain.replace(/const show =[^;]+;/, follows));

  /** Each call waits until the test ends it by `waiting`. */
  async function slowCounter(way: Way, section: object) {
    const waiting: ((outcome: unknown) => void)[] = [];
    const output = z.object({ count: z.number() });

    @Service()
    class SlowCounter {
      @Tool({ description: 'Shows the counter', output, task: true, app: { html } })
      show_counter() {
        return new Promise<any>((resolve) => waiting.push(resolve));
      }

      @Tool({ description: 'Adds one', output, task: true, app: { visibility: ['app'] } })
      add_one() {
        return this.show_counter();
      }
    }
    const server = await start({ classes: [SlowCounter], service: { mcp: section } });
    return { client: await host(way, server.mcp), next: () => until(() => waiting.shift()) };
  }
  const tasks = { tools: { enabled: true, wait: 50 } };

  test.each([
    ['2025', { tasks }],
    ['2026', { tasks, search: { enabled: true } }],
  ] as const)('follows the call and its button to a result or an error, in %s', async (way, section) => {
    const { client, next } = await slowCounter(way, section);
    const { view, calls } = await showApp(client, 'show_counter');
    const shows = (text: string) => view.getByRole('status').getByText(text).waitFor();
    await shows('Working');
    await until(() => calls.length >= 2);
    (await next())({ count: 7 });
    await shows('7');
    const status = { name: 'task_status', arguments: { task_id: expect.stringMatching(/^task_/) } };
    expect(calls).toEqual(calls.map(() => status));

    await view.getByRole('button').click();
    await shows('Working');
    (await next())({ count: 8 });
    await shows('8');

    await view.getByRole('button').click();
    await shows('Working');
    (await next())(Promise.reject(new Error('The counter is stuck')));
    await shows('Failed');
  });

  test("gets a button's result inline without the plain tools", async () => {
    const { client, next } = await slowCounter('2026', {});
    const { view, calls } = await showApp(client, 'show_counter', {}, { pending: true });
    await view.getByRole('button').click();
    (await next())({ count: 1 });
    await view.getByRole('status').getByText('1').waitFor();
    expect(calls).toEqual([{ name: 'add_one', arguments: {} }]);
  });
});

test("an upstream's view works behind a prefix", async () => {
  const entry = { include: ['*'], kinds: ['tools'], prefix: 'geo_' };
  const { join: joinGateway } = await gateway(
    { backend: { target: mcp } },
    { entry, upstream: { revision: '2025-11-25' } },
  );
  const client = await joinGateway('2026', { capabilities: WITH_APPS });
  const { view, calls } = await showApp(client, 'geo_find_division', { query: '朝阳', limit: 6 });
  await view.getByRole('button', { name: '211300' }).click();
  await view.getByText('双塔区', { exact: true }).waitFor();
  expect(calls).toEqual([{ name: 'list_subdivisions', arguments: { code: '211300' } }]);
});
