// One side of a stream. Long stretches are folded, so that the page stays small.

import { button, element } from "./dom.js";
import { count } from "./words.js";

/** @typedef {{time: number, text: string, rules: string[]}} Box One part of a delta. */
/** @typedef {{kind: string, label: string, boxes: Box[]}} Run Alike in kind and marks. */
/** @typedef {{noun: string, start: number, end: number, step: number}} Folding What stays open. */

const UNBROKEN_LENGTH = 24; // a box up to this long stays on one line
const EMPTY = { kind: "empty", text: "" };
/** @type {Record<string, Folding>} */
const FOLDING = {
  characters: { noun: "more character", start: 400, end: 100, step: 20_000 },
  boxes: { noun: "more delta", start: 120, end: 40, step: 1000 },
  runs: { noun: "more part", start: 60, end: 15, step: 60 },
};

/**
 * @param {Side} side
 * @param {string} focus Only this rule is marked, also where it leaves the text alone.
 */
export function drawSide(side, focus = "") {
  const choices = [...new Set(side.deltas.map((delta) => delta.choice))];
  /** @type {Content[]} */
  const drawn = [];
  for (const choice of choices) {
    if (choices.length > 1) {
      drawn.push(element("p.soft", `Choice ${choice + 1}`));
    }
    const deltas = side.deltas.filter((delta) => delta.choice === choice);
    drawn.push(withFoldedMiddle(runsOf(deltas, focus), FOLDING.runs, drawBlocks));
  }
  if (side.error) {
    drawn.push(drawBlock("error", side.error));
  }
  return drawn.length ? drawn : element("p.soft", "Nothing.");
}

/**
 * @param {Delta[]} deltas
 * @param {string} focus
 */
function runsOf(deltas, focus) {
  /** @type {Run[]} */
  const runs = [];
  for (const delta of deltas) {
    const rules = [...new Set([...delta.edited, ...delta.tidied])];
    const marked = focus ? rules.filter((rule) => rule === focus) : delta.edited;
    const label = marked.join(", ");
    const parts = delta.parts.length ? delta.parts : [EMPTY];
    for (const { kind, text } of parts) {
      const box = { time: delta.time, text, rules };
      const run = runs.at(-1);
      if (run && run.kind === kind && run.label === label) {
        run.boxes.push(box);
      } else {
        runs.push({ kind, label, boxes: [box] });
      }
    }
  }
  return runs;
}

/**
 * A block for each stretch of one kind. An empty delta belongs with the text around it.
 * @param {Run[]} runs
 */
function drawBlocks(runs) {
  /** @type {{kind: string, runs: Run[]}[]} */
  const blocks = [];
  for (const run of runs) {
    const block = blocks.at(-1);
    if (block?.kind === EMPTY.kind) {
      block.kind = run.kind;
    }
    if (block && [block.kind, EMPTY.kind].includes(run.kind)) {
      block.runs.push(run);
    } else {
      blocks.push({ kind: run.kind, runs: [run] });
    }
  }
  return blocks.map((block) => drawBlock(block.kind, block.runs.map(drawRun)));
}

/**
 * @param {string} kind
 * @param {Content} content
 */
function drawBlock(kind, content) {
  return element(`div.block.is-${kind}`, element("span.kind", kind), element("div.text", content));
}

/** @param {Run} run */
function drawRun({ label, boxes }) {
  const drawn = withFoldedMiddle(boxes, FOLDING.boxes, (some) => some.map(drawBox));
  if (!label) {
    return drawn;
  }
  return [element("mark", drawn), element("span.rule", label)];
}

/** @param {Box} box */
function drawBox({ time, text, rules }) {
  const content = withFoldedMiddle([...text], FOLDING.characters, drawCharacters);
  const drawn = element(text ? "span.delta" : "span.delta.blank", content);
  drawn.classList.toggle("unbroken", text.length <= UNBROKEN_LENGTH && !text.includes("\n"));
  drawn.title = `at ${time.toFixed(3)} s`;
  if (rules.length) {
    drawn.title += `, changed by ${rules.join(", ")}`;
  }
  return drawn;
}

/**
 * A line break gets a sign, which style.css draws, so that copied text has none.
 * @param {string[]} characters
 */
function drawCharacters(characters) {
  const pieces = characters.join("").split(/(\n)/);
  return pieces.map((piece) => (piece === "\n" ? element("span.break", piece) : piece));
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {Folding} folding
 * @param {(items: Item[]) => Content} draw
 * @returns {Content}
 */
function withFoldedMiddle(items, folding, draw) {
  const { start, end } = folding;
  if (items.length <= 2 * start + end) {
    return draw(items);
  }
  const middle = drawFold(items.slice(start, -end), folding, draw);
  return [draw(items.slice(0, start)), middle, draw(items.slice(-end))];
}

/**
 * A button that unfolds some of the items.
 * @template Item
 * @param {Item[]} items
 * @param {Folding} folding
 * @param {(items: Item[]) => Content} draw
 * @returns {HTMLElement}
 */
function drawFold(items, folding, draw) {
  const fold = button("button.fold", unfold, `… ${count(items.length, folding.noun)} …`);

  function unfold() {
    const rest = items.slice(folding.step);
    const nextFold = rest.length ? drawFold(rest, folding, draw) : null;
    const unfolded = element("span", draw(items.slice(0, folding.step)), nextFold);
    fold.replaceWith(...unfolded.childNodes);
    nextFold?.focus({ preventScroll: true });
  }

  return fold;
}
