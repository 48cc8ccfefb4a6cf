// One side of a stream. Long stretches are folded, so that the page holds few elements however long the answer is.

import { count, h } from "./dom.js";

const START = 120;
const END = 40;
const UNFOLDED = 1000;
const RUNS = 60;

/** Neighbouring deltas of one kind, on which the same rules are marked. */
function runsOf(deltas, focus) {
  const runs = [];
  for (const [time, parts, edited, tidied] of deltas) {
    const rules = focus ? [...edited, ...tidied].filter((rule) => rule === focus) : edited;
    for (const [kind, text] of parts.length ? parts : [["empty", ""]]) {
      const label = rules.join(", ");
      if (runs.at(-1)?.kind !== kind || runs.at(-1).label !== label) runs.push({ kind, label, deltas: [] });
      runs.at(-1).deltas.push({ time, text, rules: [...new Set([...edited, ...tidied])] });
    }
  }
  return runs;
}

function drawDelta({ time, text, rules }) {
  const title = `at ${time.toFixed(3)} s` + (rules.length ? `, changed by ${rules.join(", ")}` : "");
  const box = h(text ? "span.delta" : "span.delta.blank", { title }, text.replaceAll("\n", "↵\n").replace(/\n$/, ""));
  return text.endsWith("\n") ? [box, h("br")] : [box];
}

function folded(items, noun, step, draw) {
  if (!items.length) return [];
  const unfold = ({ target }) => {
    const drawn = draw(items.slice(0, step));
    const rest = folded(items.slice(step), noun, step, draw);
    target.replaceWith(...drawn, ...rest);
    rest[0]?.focus({ preventScroll: true });
  };
  return [h("button.fold", { onclick: unfold }, `… ${count(items.length, noun)} …`)];
}

function drawRun({ label, deltas }) {
  const draw = (some) => some.flatMap(drawDelta);
  const isLong = deltas.length > 2 * START + END;
  const middle = () => folded(deltas.slice(START, -END), "more delta", UNFOLDED, draw);
  const drawn = isLong ? [...draw(deltas.slice(0, START)), ...middle(), ...draw(deltas.slice(-END))] : draw(deltas);
  return label ? [h("mark", drawn), h("span.rule", label)] : drawn;
}

function drawRuns(runs) {
  const blocks = [];
  for (const run of runs) {
    // An empty delta belongs with the text around it.
    if (!blocks.length || (run.kind !== "empty" && blocks.at(-1).kind !== run.kind)) {
      const leading = blocks.at(-1)?.kind === "empty" ? blocks.pop().runs : [];
      blocks.push({ kind: run.kind, runs: leading });
    }
    blocks.at(-1).runs.push(run);
  }
  return blocks.map(({ kind, runs }) => h(`div.block.${kind}`, h("span.kind", kind), h("div.text", runs.flatMap(drawRun))));
}

/** With `focus`, only that rule's changes are marked, also those that leave the text alone. */
export function drawSide(deltas, focus) {
  const choiceOf = (delta) => delta.at(-1);
  const choices = [...new Set(deltas.map(choiceOf))];
  if (choices.length < 2) return drawChoice(deltas, focus);
  const draw = (choice) => drawChoice(deltas.filter((delta) => choiceOf(delta) === choice), focus);
  return choices.flatMap((choice) => [h("p.soft", `Choice ${choice + 1}`), ...draw(choice)]);
}

function drawChoice(deltas, focus) {
  const runs = runsOf(deltas, focus);
  if (runs.length <= 2 * RUNS) return runs.length ? drawRuns(runs) : [h("p.soft", "Nothing.")];
  const middle = folded(runs.slice(RUNS, -RUNS / 4), "more part", RUNS, drawRuns);
  return [...drawRuns(runs.slice(0, RUNS)), ...middle, ...drawRuns(runs.slice(-RUNS / 4))];
}
