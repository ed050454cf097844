import { byId, empty, h, render, table } from './dom.js';
import * as format from './format.js';
import { linkTo, place } from './place.js';

const FILTERS = {
  All: {},
  Failed: { failed: '1' },
  '≥ 100 ms': { slower: '100' },
  '≥ 1 s': { slower: '1000' },
};
const COLUMNS = { Ended: 'optional', Call: 'call', Outcome: 'wide', Took: 'number' };

/** Rows must not move from under the pointer or the keyboard. */
export function isBeingRead() {
  const pointed = matchMedia('(hover: hover)').matches && byId('calls').querySelector('tbody:hover');
  return Boolean(pointed || byId('calls').querySelector(':focus-visible') || byId('detail').open);
}

export function showHeld() {
  render(byId('calls-note'), 'The list stays still while you are in it.');
}

export function showCalls(list, overview) {
  const { calls, matching } = list;
  const { failed, slower, id = '' } = place();
  const filter = ([label, choice]) => {
    const href = linkTo({ failed: undefined, slower: undefined, ...choice });
    return h('a', { href, 'aria-current': choice.failed === failed && choice.slower === slower }, label);
  };
  render(byId('filters'), Object.entries(FILTERS).map(filter));
  if (document.activeElement !== byId('search')) byId('search').value = id;
  render(byId('calls'), calls.length > 0 ? table(COLUMNS, calls.map(row)) : whyEmpty(list, overview));
  const kept = format.plural(matching, 'kept call');
  render(byId('calls-note'), matching > calls.length ? `The newest ${calls.length} of ${kept}` : kept);
}

function row({ id, time, name, duration, status, error }) {
  const failed = error !== undefined;
  return h(
    'tr',
    { 'data-key': id, class: 'opens' },
    h('td', { class: 'quiet optional' }, format.time(time + duration)),
    h('td', { class: 'call' }, h('a', { class: 'name', href: linkTo({ call: id }), title: name }, name)),
    h(
      'td',
      { class: failed ? 'wide bad' : 'wide quiet' },
      h(
        'span',
        { class: 'outcome' },
        h('span', { class: failed ? 'dot bad' : status >= 400 ? 'dot warn' : 'dot good' }),
        failed ? error || 'Failed' : (status ?? 'OK'),
      ),
    ),
    h('td', { class: duration >= 1000 ? 'number warn' : 'number' }, format.duration(duration)),
  );
}

function whyEmpty({ capacity }, { services }) {
  if (capacity === 0)
    return empty('Calls are not kept', h('code', null, 'server.admin.rpcz.capacity'), ' is 0.');
  const { method, failed, slower, id } = place();
  if (method ?? failed ?? slower ?? id) {
    const href = linkTo({ method: undefined, failed: undefined, slower: undefined, id: undefined });
    return empty('No kept call matches', h('a', { href }, 'Clear the filters'));
  }
  const url = services.find(({ mcp }) => mcp)?.mcp;
  const first = url ? ['Point an MCP client at ', h('code', null, url)] : 'Call one of the services below';
  return empty('No calls yet', first, ', and each call will appear here with its request and response.');
}
