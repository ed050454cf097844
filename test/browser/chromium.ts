import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { chromium, type Browser, type BrowserContextOptions } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];
const OFFLINE = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];

let browser: Browser;
/** Script errors, breaches of the content security policy, alerts and requests to other origins. */
const faults: string[] = [];

beforeAll(async () => {
  const executablePath = process.env.PATH.split(delimiter)
    .flatMap((folder) => NAMES.map((name) => join(folder, name)))
    .find((path) => existsSync(path));
  if (!executablePath) throw new Error(`These tests need one of ${NAMES.join(', ')} on PATH.`);
  // A sandboxed frame is drawn at the screen's scale, whatever its page asks for.
  const sharp = process.env.SCREENSHOTS ? ['--force-device-scale-factor=2'] : [];
  browser = await chromium.launch({ executablePath, args: [...OFFLINE, ...sharp] });
}, 90_000);

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  if (faults.length > 0) throw new Error(`The page had faults:\n${faults.splice(0).join('\n')}`);
});

afterAll(() => browser?.close());

/** Opens `url` in a fresh profile. Any fault on the page fails the test. */
export async function open(url: string, options: BrowserContextOptions = {}) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(20_000);
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => faults.push(`alert: ${dialog.message()}`));
  page.on(
    'request',
    (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()),
  );
  page.on('console', (message) => {
    if (message.type() === 'error' && !message.text().startsWith('Failed to load resource'))
      faults.push(message.text());
  });
  await page.goto(url);
  return page;
}
