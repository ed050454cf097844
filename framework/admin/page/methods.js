import { byId, empty, h, render, table, tag } from './dom.js';
import * as format from './format.js';
import { linkTo, place } from './place.js';

const COLUMNS = {
  Name: 'wide',
  Calls: 'number optional',
  Failed: 'number',
  p50: 'number optional',
  p95: 'number',
  p99: 'number optional',
  Schema: 'number',
};

const rank = ({ kind }) => (kind === 'tool' ? 0 : kind === 'route' ? 2 : 1);

export function showMethods({ methods, services }) {
  const shown = methods
    .filter(({ kind, calls }) => kind !== 'route' || calls > 0)
    .sort((a, b) => b.failed - a.failed || rank(a) - rank(b));
  render(
    byId('methods'),
    shown.length > 0
      ? table(
          COLUMNS,
          shown.map((method) => row(method, services.length > 1)),
        )
      : empty(
          'No tools are declared',
          'List a file that exports a @Service class under ',
          h('code', null, 'modules'),
          '.',
        ),
  );
}

function row(method, nameService) {
  const { id, kind, service, enabled, calls, failed } = method;
  const name = format.methodName(method);
  const chosen = place().method === String(id);
  const choose = (changes) =>
    linkTo({ method: id, failed: undefined, slower: undefined, id: undefined, ...changes });
  const failures = h(
    'a',
    {
      class: 'pill bad',
      href: choose({ failed: 1 }),
      'aria-label': `${format.plural(failed, 'failed call')} of ${name}`,
    },
    format.count(failed),
    h('span', { class: 'optional' }, `· ${format.percent((100 * failed) / calls)}`),
  );
  return h(
    'tr',
    { 'data-key': id, class: chosen && 'chosen' },
    h(
      'td',
      { class: 'wide' },
      h(
        'a',
        {
          class: kind === 'route' ? 'name quiet' : 'name',
          href: choose(chosen && { method: undefined }),
          'aria-current': chosen,
        },
        name,
      ),
      kind !== 'tool' && kind !== 'route' && tag(kind),
      enabled === false && tag('off'),
      nameService && h('small', { class: 'under' }, service),
    ),
    h('td', { class: COLUMNS.Calls }, format.count(calls)),
    h('td', { class: 'number quiet' }, failed > 0 ? failures : '0'),
    ['p50', 'p95', 'p99'].map((key) => h('td', { class: COLUMNS[key] }, format.duration(method[key]))),
    h(
      'td',
      { class: 'number' },
      kind !== 'route' && h('a', { href: linkTo({ schema: id }), 'aria-label': `Schema of ${name}` }, 'View'),
    ),
  );
}
