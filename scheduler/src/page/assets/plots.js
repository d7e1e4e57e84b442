// Use over time: an area plot for each measure, stacked by tenant.

import { byId, html, svg, update } from "./dom.js";
import { clock, number, plain, size, sizeUnit } from "./format.js";

const HEIGHT = 140;
const MARGIN = { top: 12, right: 4, bottom: 20, left: 32 };
/** Room for one label of an axis. */
const LETTER_WIDTH = 7;
const TIME_LABEL_WIDTH = 80;
const TICK_SECONDS = [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** `least` is the lowest top of a plot's axis, and `unit` is what its levels are round in. */
const MEASURES = [
  { key: "gpus", title: "GPUs in use", show: number, least: 1, hasCapacity: true },
  { key: "memory_bytes", title: "Memory reserved", show: size, least: 2 ** 30, unit: sizeUnit },
  { key: "queued", title: "Requests waiting", show: number, least: 2 },
];

/** What was drawn last, and the time under the pointer, if it is over a plot. */
let drawn = null;
let pointed = null;

const figures = MEASURES.map((measure) => {
  const figure = html("figure", { class: "card", id: `plot-${measure.key}` });
  const point = (time) => {
    pointed = time;
    redraw();
  };
  figure.addEventListener("pointermove", (event) => point(figure.timeAt?.(event.clientX) ?? null));
  figure.addEventListener("pointerleave", () => point(null));
  return figure;
});
byId("plots").append(...figures);

export function drawPlots({ history }, seconds, colour) {
  drawn = { history, seconds, colour };
  redraw();
}

export function forgetPlots() {
  drawn = pointed = null;
  for (const element of [...figures, byId("legend")]) element.replaceChildren();
}

function redraw() {
  if (drawn === null) return;
  const { history, colour } = drawn;
  MEASURES.forEach((measure, index) => update(figures[index], plot(figures[index], measure)));
  const key = (kind, name) => html("li", { class: `tenant ${kind}` }, name);
  const keys = Object.keys(history.tenants).map((name) => key(colour(name), plain(name)));
  if (MEASURES.some((measure) => hasOthers(history, measure.key))) keys.push(key("rest", "other tenants"));
  if (history.capacity) keys.push(html("li", { class: "faint" }, "╌╌ GPUs in service"));
  update(byId("legend"), keys);
}

/** Whether tenants that are not named had a visible part of the total. */
function hasOthers({ tenants, total }, key) {
  const named = (index) => Object.values(tenants).reduce((all, series) => all + series[key][index], 0);
  return total[key].some((value, index) => named(index) < 0.99 * value);
}

/** The least round number that is at least `most`, and whose half is round too. */
function ceiling(most, unit) {
  const power = 10 ** Math.floor(Math.log10(most / unit));
  return unit * power * [1, 2, 3, 4, 6, 8, 10].find((factor) => unit * power * factor >= most * 0.999);
}

function plot(figure, { key, title, show, least, unit = () => 1, hasCapacity }) {
  const { history, seconds, colour } = drawn;
  const { times } = history;
  const caption = (reading) => html("figcaption", {}, title, html("output", {}, reading));
  if (times.length === 0) return [caption(""), html("p", { class: "empty" }, "Nothing is recorded yet.")];

  const total = history.total[key];
  const capacity = hasCapacity ? history.capacity : null;
  const most = Math.max(least, ...total, ...(capacity ?? []));
  const top = ceiling(most, unit(most));
  const levels = [0, top / 2, top].map((value) => ({ value, label: value ? show(value) : "0" }));

  // A scheduler that started within the period has less to show, which gets the whole width.
  const end = times.at(-1);
  const span = Math.min(seconds, Math.max(end - times[0], 30));
  const box = figure.querySelector("figcaption")?.getBoundingClientRect();
  const width = box?.width ?? figure.clientWidth - 28;
  const left = Math.max(MARGIN.left, ...levels.map(({ label }) => LETTER_WIDTH * label.length + 6));
  const [right, floor] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => Math.max(left, right - ((end - time) / span) * (right - left));
  const y = (value) => floor - (value / top) * (floor - MARGIN.top);
  figure.timeAt = box && ((screenX) => end - ((right - (screenX - box.left)) / (right - left)) * span);
  const points = (values) => values.map((v, i) => `${number(x(times[i]), 1)},${number(y(v), 1)}`);

  let below = times.map(() => 0);
  const layer = (kind, above) => {
    const outline = [...points(above), ...points(below).reverse()].join(" ");
    below = above;
    return svg("polygon", { class: `area ${kind}`, points: outline });
  };
  const layers = Object.entries(history.tenants).map(([name, series]) =>
    layer(colour(name), series[key].map((value, index) => value + below[index])),
  );
  if (hasOthers(history, key)) layers.push(layer("rest", total));

  const step = TICK_SECONDS.find((s) => (s / span) * (right - left) >= TIME_LABEL_WIDTH) ?? span;
  const zone = new Date().getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = end - ((end - zone) % step); time >= end - span; time -= step) {
    const isClipped = x(time) > width - TIME_LABEL_WIDTH / 3;
    const place = { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" };
    if (!isClipped) ticks.push(svg("text", place, clock(time, step < 60)));
  }

  const at = pointed === null ? -1 : Math.max(times.findLastIndex((time) => time <= pointed), 0);
  const reading = show(total.at(at)) + (at < 0 ? "" : ` at ${clock(times[at], true)}`);
  const drawing = svg(
    "svg",
    { height: HEIGHT, role: "img", "aria-label": `${title}: at most ${show(Math.max(...total))}` },
    levels.map(({ value, label }) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    ]),
    layers,
    capacity && svg("polyline", { class: "capacity", points: points(capacity).join(" ") }),
    ticks,
    at >= 0 && svg("line", { class: "cursor", x1: x(times[at]), x2: x(times[at]), y1: MARGIN.top, y2: floor }),
  );
  return [caption(reading), drawing];
}
