// How much text had arrived, and how much had been sent, over time.

import { element } from "./dom.js";
import { count, duration } from "./words.js";

/** @typedef {{time: number, total: number}} Point */

const WIDTH = 1000;
const HEIGHT = 100;
const MARGIN = 15;

/**
 * Null if neither side has any text.
 * @param {Side} reply
 * @param {Side} response
 */
export function drawPlot(reply, response) {
  const arrived = runningTotals(reply);
  const sent = runningTotals(response);
  const most = Math.max(arrived.at(-1)?.total ?? 0, sent.at(-1)?.total ?? 0);
  if (!most) {
    return null;
  }
  const seconds = Math.max(endOf(reply), endOf(response), 0.001);

  const frame = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  const drawing = shape("svg", frame);
  drawing.append(
    shape("path", { class: "arrived", d: staircase(arrived, seconds, most) }),
    shape("path", { class: "sent", d: staircase(sent, seconds, most) }),
  );
  const legend = [
    element("span.key.arrived", `From the server: ${timeSpan(arrived)}`),
    element("span.key.sent", `To the client: ${timeSpan(sent)}`),
  ];
  return element(
    "figure",
    element("figcaption", legend),
    element("span.axis", count(most, "character")),
    drawing,
    element("div.axis", element("span", "0"), element("span", duration(seconds))),
  );
}

/** @param {Side} side */
function runningTotals(side) {
  /** @type {Point[]} */
  const points = [];
  let total = 0;
  for (const { time, parts } of side.deltas) {
    for (const { kind, text } of parts) {
      if (kind !== "finish") {
        total += text.length;
        points.push({ time, total });
      }
    }
  }
  return points;
}

/** @param {Side} side */
function endOf(side) {
  return side.deltas.at(-1)?.time ?? 0;
}

/**
 * @param {Point[]} points
 * @param {number} seconds
 * @param {number} most
 */
function staircase(points, seconds, most) {
  const heights = new Map(); // one for each column
  for (const { time, total } of points) {
    const x = Math.round((time / seconds) * (WIDTH - MARGIN));
    heights.set(x, HEIGHT * (1 - total / most));
  }
  const steps = [...heights].map(([x, y]) => `H${x}V${y.toFixed(1)}`);
  return `M0 ${HEIGHT}${steps.join("")}H${WIDTH}`;
}

/** @param {Point[]} points */
function timeSpan(points) {
  const last = points.at(-1);
  if (!last) {
    return "no text";
  }
  return `${duration(points[0].time)} to ${duration(last.time)}`;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    made.setAttribute(name, value);
  }
  return made;
}
