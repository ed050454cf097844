import { read } from './api.js';
import { byId, empty, h, pill, render, tag } from './dom.js';
import * as format from './format.js';
import { jsonBlock } from './json.js';
import { linkTo, place } from './place.js';
import { transportName } from './services.js';

const dialog = byId('detail');
let shown;

byId('close').addEventListener('click', () => dialog.close());
dialog.addEventListener('click', ({ target }) => target === dialog && dialog.close());
dialog.addEventListener('close', () => {
  if (dialog.open) return;
  shown = undefined;
  if (place().call ?? place().schema) history.replaceState(null, '', linkTo({}));
});

function wanted() {
  const { call, schema } = place();
  if (call) return `calls/${Number(call)}`;
  return schema ? `methods/${Number(schema)}` : undefined;
}

/** Opens the call or the schema that the URL names. It is read once, so it stays when the server lets it go. */
export async function showDetail() {
  const path = wanted();
  if (path === undefined) return dialog.close();
  if (path === shown) return;
  shown = path;
  const [title, body] = await read(path).then(place().call ? callView : schemaView, (error) => [
    'Not available',
    empty(error.message),
  ]);
  if (path !== wanted()) return void (shown = undefined);
  render(byId('detail-title'), title);
  render(byId('detail-body'), body);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value);
  return h(
    'dl',
    null,
    known.map(([name, value]) => h('div', null, h('dt', null, name), h('dd', null, value))),
  );
}

const section = (title, ...content) => h('section', null, h('h3', null, title), content);
const note = (text) => h('p', { class: 'quiet' }, text);

function bodySection(title, line, body) {
  return section(
    title,
    line && h('pre', null, line),
    body ? jsonBlock(body.text) : note('No body was kept.'),
    body?.cut && note('The rest was cut. The limit is access_log.max_body, up to 16 KiB.'),
  );
}

function callView(call) {
  const { failure, http } = call;
  const title = [
    h('span', { class: 'name' }, call.name),
    failure ? pill('bad', 'Failed') : pill('good', 'Answered'),
  ];
  return [
    title,
    [
      facts({
        Started: `${new Date(call.time).toLocaleDateString('sv')} ${format.time(call.time)}`,
        Took: format.duration(call.duration),
        'Request id': call.requestId,
        'Trace id': call.traceId,
        Service: call.service,
        Method: call.method,
        Protocol: call.revision ? `MCP ${call.revision}` : call.protocol,
        Transport: transportName(call.transport),
        Client: call.client,
        Caller: call.caller,
        Peer: call.peer,
      }),
      failure &&
        h(
          'section',
          { class: 'failure' },
          h(
            'h3',
            null,
            'Error',
            tag(`code ${failure.code}`),
            tag(failure.type),
            failure.errorType && tag(failure.errorType),
          ),
          h('p', null, failure.message),
          failure.causes.length > 0 && note('Its cause, which the caller was not told:'),
          failure.causes.map((cause) => h('pre', { class: 'stack', tabindex: 0 }, cause)),
        ),
      h(
        'div',
        { class: 'sides' },
        bodySection('Request', http && `${http.method} ${http.url}`, call.request),
        bodySection('Response', http?.status && `HTTP ${http.status}`, call.response),
      ),
    ],
  ];
}

function schemaView({ name, kind, service, origin, description, uri, scopes, policy, input, output }) {
  const schema = (title, json) =>
    section(title, json ? jsonBlock(JSON.stringify(json)) : note('None is declared.'));
  return [
    [h('span', { class: 'name' }, name), tag(kind)],
    [
      description && h('p', null, description),
      facts({ Service: service, 'Declared by': origin, URI: uri, Scopes: scopes.join(', ') }),
      h('div', { class: 'sides' }, schema('Input schema', input), schema('Output schema', output)),
      policy && schema('Policy', policy),
    ],
  ];
}
