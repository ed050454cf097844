import { byId, h, render } from './dom.js';
import * as format from './format.js';
import uPlot from './uplot.js';

const HEIGHT = 124;
const FONT = '11px system-ui, sans-serif';
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const ratio = (part, whole) => (whole > 0 ? part / whole : null);

/** Each line reads its value from a point, or from the figures of the whole span, which have the same fields. */
const CHARTS = {
  rate: {
    title: 'Calls per second',
    format: format.rate,
    lines: [{ color: 'accent', value: ({ calls, seconds }) => ratio(calls, seconds) }],
    note: ({ calls }) => format.plural(calls, 'call'),
  },
  errors: {
    title: 'Failed',
    format: format.percent,
    lines: [{ color: 'bad', value: ({ failed, calls }) => ratio(100 * failed, calls) }],
    note: ({ failed }) => format.plural(failed, 'call'),
    alarming: ({ failed }) => failed > 0,
  },
  latency: {
    format: format.duration,
    lines: ['p50', 'p95', 'p99'].map((label) => ({ label, color: label, value: (point) => point[label] })),
  },
};

class Chart {
  #spec;
  #figure;
  #plot;
  #data;

  constructor(id, spec) {
    this.#spec = spec;
    this.#figure = byId(id);
    const box = this.#figure.querySelector('.plot');
    this.#plot = new uPlot(this.#options(box.clientWidth), [[], ...spec.lines.map(() => [])], box);
    new ResizeObserver(() => {
      if (box.clientWidth > 0) this.#plot.setSize({ width: box.clientWidth, height: HEIGHT });
    }).observe(box);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.#plot.redraw());
  }

  show(data) {
    const { points } = (this.#data = data);
    const lines = this.#spec.lines.map(({ value }) => points.map(value));
    this.#plot.setData([points.map(({ time }) => time / 1000), ...lines]);
    this.#caption();
  }

  /** The figures of the point under the pointer, or else of the whole span. */
  #caption() {
    if (!this.#data) return;
    const { title, lines, note, alarming } = this.#spec;
    const point = this.#data.points[this.#plot.cursor.idx];
    const shown = point ?? this.#data;
    const figure = ({ label, value }) =>
      h(
        'div',
        null,
        h('div', { class: label ? `quiet key ${label}` : 'quiet' }, title ?? `${label} latency`),
        h('b', { class: alarming?.(shown) && 'bad' }, this.#spec.format(value(shown))),
        note && h('small', null, note(shown), point && ` at ${format.time(point.time)}`),
      );
    render(this.#figure.querySelector('figcaption'), lines.map(figure));
  }

  #options(width) {
    const { lines } = this.#spec;
    const axis = { font: FONT, stroke: () => color('quiet'), ticks: { show: false } };
    return {
      width,
      height: HEIGHT,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, sync: { key: 'charts' } },
      hooks: { setCursor: [() => this.#caption()] },
      scales: { y: { range: (_, __, most) => [0, most > 0 ? most * 1.1 : 1] } },
      axes: [
        {
          ...axis,
          size: 24,
          gap: 8,
          space: 60,
          incrs: [60, 120, 300, 600, 900, 1800],
          grid: { show: false },
          values: (_, ticks) => ticks.map((tick) => format.time(tick * 1000).slice(0, 5)),
        },
        {
          ...axis,
          size: 54,
          space: 26,
          grid: { stroke: () => color('line'), width: 1 },
          values: (_, ticks) => ticks.map(this.#spec.format),
        },
      ],
      series: [
        {},
        ...lines.map((line) => ({
          stroke: () => color(line.color),
          fill: lines.length === 1 ? () => `${color(line.color)}22` : undefined,
          width: 1.75,
          // A value between two gaps has no line to show it.
          points: { show: false, size: 5, fill: () => color(line.color), filter: lonePoints },
        })),
      ],
    };
  }
}

function lonePoints(plot, series) {
  const values = plot.data[series];
  const missing = (i) => (values[i] ?? null) === null;
  return [...values.keys()].filter((i) => !missing(i) && missing(i - 1) && missing(i + 1));
}

let charts;

export function showCharts(data) {
  charts ??= Object.entries(CHARTS).map(([id, spec]) => new Chart(id, spec));
  for (const chart of charts) chart.show(data);
}
