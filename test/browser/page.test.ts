import { expect, jest, test } from '@jest/globals';
import { FILE_SECRET, MARKER, SECRET_SETTINGS, Shop } from '../admin/shop.ts';
import { setStoreHealth, startAdmin } from '../admin/support.ts';
import { connect } from '../support/clients.ts';
import { until } from '../support/until.ts';
import { open } from './chromium.ts';

jest.setTimeout(60_000);

const HTML = `"><img src=x onerror=alert(1)><script>alert(2)</script></pre><h1 id=planted>hi</h1>`;

async function serve(setup = {}) {
  const running = await startAdmin({ classes: [Shop], service: SECRET_SETTINGS, ...setup });
  const client = await connect('2026', running.mcp);
  return { ...running, call: (name: string, args = {}) => client.callTool({ name, arguments: args }) };
}

const listed = (page) => page.locator('#calls tbody a').allTextContents();
const untilListed = (page, ...names: string[]) =>
  until(async () => String(await listed(page)) === String(names));
async function detail(page): Promise<string> {
  await page.getByRole('dialog').waitFor();
  return page.getByRole('dialog').innerText();
}

test('an idle server says where to point a client, and the page then follows its traffic', async () => {
  const { base, mcp } = await startAdmin({ classes: [Shop] });
  const page = await open(base);
  await page.getByText('No calls yet').waitFor();
  expect(await page.locator('#calls').innerText()).toContain(mcp);
  expect(await page.getByRole('status').innerText()).toBe('Ready');

  await (await connect('sse', mcp)).callTool({ name: 'echo', arguments: {} });
  await page.locator('#calls').getByText('echo').waitFor();
  await page.locator('#services').getByText('1 session (1 HTTP+SSE)').waitFor();
  expect(await page.locator('#clients').innerText()).toMatch(
    /test-client 1\.0\.0\s+2025-\d\d-\d\d\s+HTTP\+SSE/,
  );
});

test('a failing request is two clicks away', async () => {
  const { base, call } = await serve();
  await call('crash', { order: 'A-17' });
  for (let i = 0; i < 5; i++) await call('echo');
  const page = await open(base);
  expect(await page.locator('#methods tbody tr').first().innerText()).toContain('crash');

  await page.getByRole('link', { name: '1 failed call of crash' }).click();
  await untilListed(page, 'crash');
  expect(await page.locator('#errors b').innerText()).toBe('100%');
  await page.locator('#calls tbody tr').click();
  const text = await detail(page);
  expect(text).toContain('"order": "A-17"');
  expect(text).toContain('the ledger refused [redacted]');

  await page.reload();
  expect(await detail(page)).toBe(text);
});

test('the keyboard reaches a failing request, and keeps its place through refreshes', async () => {
  const { base, call } = await serve();
  await call('refuse', { why: 'out of stock' });
  const page = await open(base);
  const focused = () => page.evaluate(() => document.activeElement.getAttribute('href') ?? '');
  const tabTo = (part: string) =>
    until(async () => (await page.keyboard.press('Tab'), (await focused()).includes(part)));
  await page.locator('#methods table').waitFor();
  await tabTo('failed=1');
  await page.keyboard.press('Enter');
  await untilListed(page, 'refuse');
  await tabTo('call=');
  const row = await focused();
  await call('refuse', { why: 'again' });
  await page.getByRole('link', { name: '2 failed calls of refuse' }).waitFor();
  expect(await listed(page)).toEqual(['refuse']);

  for (let i = 0; i < 2; i++) {
    await page.keyboard.press('Enter');
    expect(await detail(page)).toContain('out of stock');
    await page.keyboard.press('Escape');
    await page.waitForURL((url) => !url.hash.includes('call='));
    expect(await focused()).toBe(row);
  }
});

test('HTML from a caller stays text, and no secret reaches the browser', async () => {
  const { base, call, url } = await serve({ register: (service) => service.use((_, res) => res.end()) });
  await call('echo', { [HTML]: HTML, nested: [{ password: MARKER }], card: MARKER, note: FILE_SECRET });
  await call('refuse', { why: HTML });
  await call('crash');
  await fetch(`${url}/${encodeURIComponent(HTML)}?api_key=${MARKER}`, { headers: { cookie: MARKER } });
  const page = await open(`${base}/is_alive`);
  const received: Promise<string>[] = [];
  page.on('response', (response) => received.push(response.text().catch(() => '')));
  await page.goto(base);
  await page.locator('#calls').getByText('GET /').waitFor();

  let seen = '';
  for (const row of await page.locator('#calls tbody tr').all()) {
    await row.click();
    seen += await detail(page);
    expect(await page.locator('#planted, main img, dialog img, body script').count()).toBe(0);
    await page.getByRole('button', { name: 'Close' }).click();
  }
  expect(seen).toContain(HTML);
  expect(seen).toContain(`${JSON.stringify(HTML)}: ${JSON.stringify(HTML)}`);
  expect(seen).toContain('"password": "[redacted]"');
  expect(seen).toContain('?api_key=[redacted]');
  expect(seen + (await Promise.all(received)).join()).not.toContain(MARKER);
});

test('calls are filtered by failure, slowness and id, and a tool opens to its schema', async () => {
  const { base, call } = await serve();
  await call('wait', { ms: 1050 });
  const [, id] = /request id (.+)\)/.exec((await call('crash')).content[0].text);
  await call('refuse', { why: 'no' });
  const page = await open(base);
  await page.getByRole('link', { name: 'Failed', exact: true }).click();
  await untilListed(page, 'refuse', 'crash');
  await page.getByRole('link', { name: '≥ 1 s' }).click();
  await until(async () => (await listed(page)).includes('wait'));
  await page.getByRole('searchbox').fill(id);
  await untilListed(page, 'crash');
  await page.getByRole('searchbox').fill('unknown');
  await page.getByText('No kept call matches').waitFor();
  await page.getByRole('link', { name: 'Schema of wait' }).click();
  expect(await detail(page)).toContain('"description": "How long to wait"');
});

test('the page asks for the token, and keeps it out of the URL', async () => {
  const { base } = await serve({ admin: { token: 'right-token' } });
  const page = await open(base);
  const enter = async (token: string) => {
    await page.getByLabel('server.admin.token').fill(token);
    await page.keyboard.press('Enter');
  };
  await enter('错的');
  await page.getByText('That token was not accepted.').waitFor();
  await enter('right-token');
  await page.locator('#methods').getByText('echo').waitFor();
  await page.reload();
  await page.locator('#methods').getByText('echo').waitFor();
  expect(page.url()).toBe(`${base}/`);
});

test('a store outage, a failing check and a stopped server are each announced', async () => {
  const { base, server } = await serve();
  setStoreHealth(server, false);
  const page = await open(base);
  const status = (text: string) => page.getByRole('status').getByText(text).waitFor();
  await status('Degraded');
  expect(await page.locator('#alerts').innerText()).toContain('The store (memory) cannot be reached.');
  expect(await page.locator('#services').innerText()).toContain('sessions unknown');
  server.admin.check('db', () => Promise.reject(new Error('too many connections')));
  await status('Not ready');
  expect(await page.locator('#alerts').innerText()).toContain('too many connections');
  await server.close();
  await status('Unreachable');
});

test('a paused page stands still, and catches up when resumed', async () => {
  const { base, call } = await serve();
  const page = await open(`${base}/is_alive`);
  await page.clock.install();
  await page.goto(base);
  await page.getByRole('button', { name: 'Pause' }).click();
  await page.waitForLoadState('networkidle');
  let requests = 0;
  page.on('request', () => requests++);
  await call('echo');
  await page.clock.runFor(10_000);
  expect([requests, (await listed(page)).includes('echo')]).toEqual([0, false]);
  await page.getByRole('button', { name: 'Resume' }).click();
  await page.locator('#calls').getByText('echo').waitFor();
});

test('at 1280 pixels, an outcome is shown whole beside a long name', async () => {
  const { base, call, url } = await serve({ register: (service) => service.use((_, res) => res.end()) });
  await fetch(`${url}/${'long'.repeat(20)}`);
  await call('refuse', {
    why: 'Order A-17 cannot be refunded, as it was placed 30 days ago.',
  });
  const page = await open(base, { viewport: { width: 1280, height: 800 } });
  const outcome = page.locator('#calls .outcome', { hasText: '30 days ago' });
  const hidden = await outcome.evaluate((box) => [
    box.scrollWidth - box.clientWidth,
    box.scrollHeight - box.clientHeight,
  ]);
  expect(hidden).toEqual([0, 0]);
});

test.each([
  ['light', 360],
  ['dark', 900],
] as const)('in %s at %d pixels, nothing overflows and the charts are drawn', async (colorScheme, width) => {
  const { base, call } = await serve();
  await call('refuse', { why: 'long'.repeat(200) });
  const page = await open(base, { colorScheme, viewport: { width, height: 700 } });
  await page.locator('#calls tbody tr').first().click();
  await detail(page);
  const look = await page.evaluate(() => {
    const boxes = [...document.querySelectorAll('html, dialog, .card, .scroll')];
    const canvas = document.querySelector<HTMLCanvasElement>('#errors canvas');
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return {
      overflowing: boxes
        .filter((box) => box.scrollWidth > box.clientWidth)
        .map((box) => box.id || box.tagName),
      scheme: Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)[0]) > 128 ? 'light' : 'dark',
      red: data.some((value, i) => i % 4 === 0 && data[i + 3] > 100 && value > data[i + 1] + 80),
    };
  });
  expect(look).toEqual({ overflowing: [], scheme: colorScheme, red: true });
});
