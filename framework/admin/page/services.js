import { byId, empty, h, pill, render, table, tag } from './dom.js';
import * as format from './format.js';

const TRANSPORTS = { streamable: 'Streamable HTTP', sse: 'HTTP+SSE' };
const CLIENT_COLUMNS = {
  Client: 'wide',
  Revision: '',
  Transport: 'optional',
  Calls: 'number',
  Failed: 'number optional',
  Seen: 'number',
};

export const transportName = (transport) => TRANSPORTS[transport] ?? transport;
const sum = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);
const health = (healthy) => (healthy ? pill('good', 'Healthy') : pill('bad', 'Failing'));

export function showServices({ services, checks, store }) {
  const others = checks.filter(({ name }) => !services.some((service) => service.name === name));
  const check = ({ name, vital, healthy }) =>
    h(
      'li',
      null,
      h(
        'div',
        { class: 'line' },
        h('span', { class: 'name' }, name),
        tag(vital || name !== 'store' ? 'check' : store),
        health(healthy),
      ),
    );
  render(
    byId('services'),
    h(
      'ul',
      { class: 'list' },
      services.map((service) => serviceItem(service, checks)),
      others.map(check),
    ),
  );
}

/** Streamable HTTP's sessions are in the store, so without it any total would be too low. */
function sessionsText(sessions, storeIsUp) {
  if (Object.keys(sessions).length === 0) return undefined;
  if (!storeIsUp) return 'sessions unknown';
  const parts = Object.entries(sessions)
    .filter(([, open]) => open > 0)
    .map(([transport, open]) => `${format.count(open)} ${transportName(transport)}`);
  return format.plural(sum(sessions), 'session') + (parts.length > 0 ? ` (${parts.join(', ')})` : '');
}

function serviceItem({ name, protocol, url, mcp, auth, running, sessions, streams, refused }, checks) {
  const isHealthy = (wanted) => checks.find((check) => check.name === wanted).healthy;
  const facts = [
    `${format.count(running)} running`,
    sessionsText(sessions, isHealthy('store')),
    Object.keys(streams).length > 0 && format.plural(sum(streams), 'stream'),
  ];
  const refusals = Object.entries(refused).map(([reason, times]) => `${format.count(times)} ${reason}`);
  return h(
    'li',
    null,
    h(
      'div',
      { class: 'line' },
      h('span', { class: 'name' }, name),
      tag(protocol),
      mcp && tag('MCP'),
      auth && tag('sign-in'),
      health(isHealthy(name)),
    ),
    h('p', null, h('code', null, mcp ?? url ?? 'not listening')),
    h('p', { class: 'quiet' }, facts.filter(Boolean).join(' · ')),
    refusals.length > 0 && h('p', { class: 'warn' }, `Refused since the start: ${refusals.join(', ')}`),
  );
}

export function showClients({ clients }) {
  const revisions = [...new Set(clients.map(({ revision }) => revision))].sort((a, b) => b.localeCompare(a));
  const of = (revision) =>
    clients
      .filter((client) => client.revision === revision)
      .sort((a, b) => (a.name ?? '').localeCompare(b.name ?? '') || b.calls - a.calls);
  render(
    byId('revisions'),
    revisions.map((revision) => tag(`${revision} × ${of(revision).length}`)),
  );
  render(
    byId('clients'),
    clients.length > 0
      ? table(CLIENT_COLUMNS, revisions.flatMap(of).map(clientRow))
      : empty(
          'No MCP client has called',
          'Each is listed here with the revision of the protocol that it speaks.',
        ),
  );
}

function clientRow({ name = 'unnamed', version, revision, transport, calls, failed, idle }) {
  return h(
    'tr',
    null,
    h('td', { class: 'wide', title: name }, name, ' ', h('span', { class: 'quiet' }, version)),
    h('td', null, revision),
    h('td', { class: 'quiet optional' }, transportName(transport)),
    h('td', { class: 'number' }, format.count(calls)),
    h('td', { class: 'number optional' }, format.count(failed)),
    h('td', { class: 'number quiet' }, idle < 5000 ? 'now' : `${format.age(idle)} ago`),
  );
}
