// Columns against a scale. Each is a list item with its figure as text, shown on hover, touch or by the arrow keys.

import { h } from "../dom.js";
import { span } from "../parts.js";

const LINES = 4;
const MOVES = { ArrowLeft: "previousSibling", ArrowRight: "nextSibling" };

/** `points` are `{name, value}`. `exact` and `brief` word a value. */
export function columnChart(label, points, { exact, brief, isWhole }) {
  const most = Math.max(...points.map(({ value }) => value));
  const step = roundStep(most / LINES || 1, isWhole), lines = Math.ceil(most / step) || 1;
  const latest = points.findLastIndex(({ value }) => value > 0);
  const column = ({ name, value }, at) =>
    h("li", { tabindex: at === Math.max(latest, 0) ? 0 : -1 },
      value > 0 && span("i", 0, value / (step * lines)),
      h("span.figure", `${name}: `, h("strong", exact(value))),
      at % 7 === 0 && h("span.tick", { "aria-hidden": "true" }, name));
  const onkeydown = ({ key, target }) => target[MOVES[key]]?.focus();
  return h("div.chart",
    h("div.scale", { "aria-hidden": "true" }, Array.from({ length: lines + 1 }, (_, at) => h("span", brief(at * step)))),
    h("ol", { "aria-label": label, onkeydown }, points.map(column)));
}

/** 1, 2 or 5 times a power of ten. */
function roundStep(least, isWhole) {
  const power = 10 ** Math.floor(Math.log10(least));
  return Math.max(isWhole ? 1 : 0, [1, 2, 5, 10].find((each) => each * power >= least) * power);
}
