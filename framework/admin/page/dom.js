export const byId = (id) => document.getElementById(id);

const present = (child) => child !== undefined && child !== null && child !== false;

/** Makes an element. Strings become text nodes: nothing on this page is ever parsed as HTML. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {}))
    if (present(value)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (present(child)) element.append(child);
  return element;
}

/** Gives `parent` these children, changing what is there in place, so that focus and scrolling survive a refresh. */
export function render(parent, ...children) {
  patchChildren(parent, h('div', null, children));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  const spare = new Map();
  for (const node of parent.childNodes)
    spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  const nodes = wanted.map((next) => patch(spare.get(identity(next))?.shift(), next));
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  nodes.forEach(
    (node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null),
  );
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function patch(node, next) {
  if (node === undefined) return next;
  if (node.isEqualNode(next)) return node;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(node, { data: next.data });
  for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) node.setAttribute(name, value);
  patchChildren(node, next);
  return node;
}

/** `columns` maps each heading to its class. */
export function table(columns, rows) {
  const headings = Object.entries(columns).map(([title, type]) =>
    h('th', { scope: 'col', class: type }, title),
  );
  return h('table', null, h('thead', null, h('tr', null, headings)), h('tbody', null, rows));
}

export const empty = (title, ...help) =>
  h('div', { class: 'empty' }, h('strong', null, title), h('p', null, help));

export const pill = (tone, text) => h('span', { class: `pill ${tone}` }, text);

export const tag = (...text) => h('span', { class: 'tag' }, text);
