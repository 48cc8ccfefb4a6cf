// How much text had arrived, and how much had been sent, over time.

import { count, duration, h } from "./dom.js";

const [WIDTH, HEIGHT, MARGIN] = [1000, 100, 15];

function totals(deltas) {
  let total = 0;
  const length = (parts) => parts.reduce((sum, [kind, text]) => sum + (kind === "finish" ? 0 : text.length), 0);
  return deltas.filter(([, parts]) => length(parts)).map(([time, parts]) => [time, (total += length(parts))]);
}

export function drawPlot(before, after) {
  const lines = { arrived: totals(before), sent: totals(after) };
  const seconds = Math.max(before.at(-1)?.[0] ?? 0, after.at(-1)?.[0] ?? 0, 0.001);
  const most = Math.max(...Object.values(lines).map((points) => points.at(-1)?.[1] ?? 0));
  if (!most) return null;

  function path(name) {
    const steps = new Map(lines[name].map(([time, total]) => [Math.round((time / seconds) * (WIDTH - MARGIN)), total]));
    const moves = [...steps].map(([x, total]) => `H${x}V${(HEIGHT * (1 - total / most)).toFixed(1)}`);
    return h(`path.${name}`, { d: `M0 ${HEIGHT}${moves.join("")}H${WIDTH}` });
  }

  function legend(name, label) {
    const [first, last] = [lines[name][0], lines[name].at(-1)];
    const span = first ? `${duration(first[0])} to ${duration(last[0])}` : "no text";
    return h(`span.key.${name}`, `${label}: ${span}`);
  }

  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };
  return h(
    "figure",
    h("figcaption", legend("arrived", "From the server"), legend("sent", "To the client")),
    h("span.axis", count(most, "character")),
    h("svg", frame, path("arrived"), path("sent")),
    h("div.axis", h("span", "0"), h("span", duration(seconds))),
  );
}
