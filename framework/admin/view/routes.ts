import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { packagePath } from '../../runtime/package.ts';
import type { Health } from '../health.ts';
import type { AdminHost } from '../host.ts';
import { fail, field, succeed } from '../reply.ts';
import type { Traffic } from '../traffic/traffic.ts';
import { listCalls, showCall } from './calls.ts';
import { Overview } from './overview.ts';
import { Scrubber } from './scrubber.ts';
import express, { Router, type Request, type Response } from 'express';

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join('; ');

/** The page's own files. They hold no data, and must load without the token so that the page can ask for it. */
export function pageFiles(): Router {
  const page = packagePath('dist/admin/page');
  const uplot = join(dirname(createRequire(import.meta.url).resolve('uplot/package.json')), 'dist');
  const headers = { 'content-security-policy': POLICY, 'referrer-policy': 'no-referrer' };
  return Router()
    .get('/', (_, res) => res.sendFile('index.html', { root: page, headers }))
    .get('/ui/uplot.js', (_, res) => res.sendFile('uPlot.esm.js', { root: uplot }))
    .get('/ui/uplot.css', (_, res) => res.sendFile('uPlot.min.css', { root: uplot }))
    .use(
      '/ui',
      express.static(page, { index: false, redirect: false, setHeaders: (res) => res.set(headers) }),
    );
}

/** What the page reads. */
export function pageData(host: AdminHost, health: Health, traffic: Traffic): Router {
  const overview = new Overview(host, health, traffic);
  return Router()
    .get('/ui/api/overview', async (req, res) => {
      const span = field(req.query, 'span') === '1h' ? '1h' : '5m';
      succeed(res, await overview.read(span, numberIn(req, 'method')));
    })
    .get('/ui/api/calls', (req, res) => {
      const filter = {
        method: numberIn(req, 'method'),
        failed: field(req.query, 'failed') !== undefined,
        slower: numberIn(req, 'slower') ?? 0,
        id: field(req.query, 'id'),
      };
      succeed(res, listCalls(traffic, new Scrubber(host), filter));
    })
    .get('/ui/api/calls/:id', (req, res) =>
      answer(
        res,
        showCall(traffic, new Scrubber(host), Number(req.params.id)),
        'This call is no longer kept.',
      ),
    )
    .get('/ui/api/methods/:id', (req, res) =>
      answer(res, overview.declaration(Number(req.params.id)), 'There is no such method.'),
    );
}

function answer(res: Response, found: object | undefined, missing: string): void {
  if (found) succeed(res, found);
  else fail(res, missing, 404);
}

function numberIn(req: Request, name: string): number | undefined {
  const value = Number(field(req.query, name));
  return Number.isNaN(value) ? undefined : value;
}
