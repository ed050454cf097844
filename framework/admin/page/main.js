import { hasToken, read, setToken } from './api.js';
import { isBeingRead, showCalls, showHeld } from './calls.js';
import { showCharts } from './charts.js';
import { showDetail } from './detail.js';
import { byId, render } from './dom.js';
import { showHeading, showUnreachable } from './heading.js';
import { showMethods } from './methods.js';
import { linkTo, place } from './place.js';
import { showClients, showServices } from './services.js';

const INTERVAL = 2000;

let paused = false;
let timer;
/** Counts refreshes, so that a late answer never replaces a newer one. */
let turn = 0;
/** The filters of the calls that are listed. */
let listed;

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  const { span, method, failed, slower, id } = place();
  const filters = { method, failed, slower, id };
  let overview, calls;
  try {
    [overview, calls] = await Promise.all([read('overview', { span, method }), read('calls', filters)]);
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 401) return askForToken();
    showUnreachable(error);
  }
  if (mine !== turn) return;
  timer = setTimeout(tick, INTERVAL);
  if (overview) show(overview, calls, JSON.stringify([span, filters]));
}

function tick() {
  if (paused || document.hidden) timer = setTimeout(tick, INTERVAL);
  else void refresh();
}

function show(overview, calls, filters) {
  setSignedIn(true);
  showHeading(overview);
  showCharts(overview.chart);
  showMethods(overview);
  showServices(overview);
  showClients(overview);
  if (filters === listed && isBeingRead()) showHeld();
  else showCalls(calls, overview);
  listed = filters;
  void showDetail();
}

function setSignedIn(signedIn) {
  byId('sign-in').hidden = signedIn;
  byId('main').hidden = byId('controls').hidden = !signedIn;
}

function askForToken() {
  setSignedIn(false);
  byId('detail').close();
  render(byId('status'));
  render(byId('alerts'));
  render(byId('refusal'), hasToken() && 'That token was not accepted.');
  byId('token').focus();
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  setToken(byId('token').value.trim());
  byId('token').value = '';
  void refresh();
});

byId('pause').addEventListener('click', () => {
  paused = !paused;
  render(byId('pause'), paused ? 'Resume' : 'Pause');
  byId('pause').classList.toggle('primary', paused);
  if (!paused) void refresh();
});

byId('search').addEventListener('input', ({ target }) => {
  // An id names its calls, whatever else was chosen.
  const id = target.value.trim() || undefined;
  history.replaceState(null, '', linkTo({ id, method: undefined, failed: undefined, slower: undefined }));
  void refresh();
});

addEventListener('hashchange', ({ oldURL }) => {
  const before = new URLSearchParams(new URL(oldURL).hash.slice(1));
  const now = place();
  const sameView = ['span', 'method', 'failed', 'slower', 'id'].every(
    (key) => (before.get(key) ?? undefined) === now[key],
  );
  // Opening a call must not refresh a paused page.
  void (sameView ? showDetail() : refresh());
});

void refresh();
