import { byId, h, pill, render } from './dom.js';
import * as format from './format.js';
import { linkTo, place } from './place.js';

const SPANS = { '5m': '5 minutes', '1h': '1 hour' };

function statusOf({ phase, ready, checks }) {
  if (phase !== 'serving') return ['warn', phase === 'starting' ? 'Starting' : 'Stopping'];
  if (!ready) return ['bad', 'Not ready'];
  return checks.every(({ healthy }) => healthy) ? ['good', 'Ready'] : ['warn', 'Degraded'];
}

function alertOf({ name, vital, reason }, store) {
  const [title, help] =
    vital || name !== 'store'
      ? [`The check "${name}" is failing.`, reason]
      : [`The store (${store}) cannot be reached.`, 'Calls that need a session or a rate limit may fail.'];
  return h('p', { class: 'alert' }, h('strong', null, title), ' ', help);
}

export function showHeading(overview) {
  const { name, host, version, uptime, phase, checks, store, methods } = overview;
  const span = place().span === '1h' ? '1h' : '5m';
  const chosen = methods.find(({ id }) => String(id) === place().method);
  document.title = name ? `${name} · berth` : 'berth';
  render(byId('name'), name || 'berth');
  render(byId('status'), pill(...statusOf(overview)));
  render(byId('about'), `${host} · up ${format.age(uptime)} · mcp-berth ${version}`);
  render(
    byId('alerts'),
    phase === 'serving' && checks.filter(({ healthy }) => !healthy).map((check) => alertOf(check, store)),
  );
  render(
    byId('spans'),
    Object.entries(SPANS).map(([key, label]) =>
      h('a', { href: linkTo({ span: key }), 'aria-current': key === span }, label),
    ),
  );
  render(
    byId('scope'),
    chosen ? h('span', { class: 'name' }, format.methodName(chosen)) : 'All calls',
    h('span', { class: 'quiet' }, span === '1h' ? 'in the last hour' : 'in the last 5 minutes'),
    place().method && h('a', { href: linkTo({ method: undefined, failed: undefined }) }, 'Show all calls'),
  );
}

export function showUnreachable(error) {
  render(byId('status'), pill('bad', 'Unreachable'));
  const help = error.status ? error.message : 'What is shown may be old. The page keeps trying.';
  render(
    byId('alerts'),
    h('p', { class: 'alert' }, h('strong', null, 'The server cannot be read.'), ' ', help),
  );
}
