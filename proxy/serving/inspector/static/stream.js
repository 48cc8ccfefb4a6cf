// What the server sent, beside what the client got, and the rules that made the difference.

import { drawSide } from "./deltas.js";
import { button, element, fill, pane, section } from "./dom.js";
import { drawRuleTag } from "./row.js";
import { count, listed, plain } from "./words.js";

const LEGEND = "Each box is one delta, and ∅ one without text.";

/**
 * @param {Row} row
 * @param {Comparison} comparison
 * @param {Side} reply
 */
export function drawStream(row, comparison, reply) {
  const sides = element("div.pair");
  const examples = element("div.examples");
  /** @type {Map<string, HTMLElement>} */
  const buttons = new Map();
  let focus = "";

  function draw() {
    fill(
      sides,
      drawPane("before", "The server sent", reply),
      drawPane("after", "The client got", comparison.response),
    );
    fill(examples, comparison.rules[focus]?.examples.map(drawExample) ?? null);
    for (const [rule, each] of buttons) {
      each.ariaPressed = String(rule === focus);
    }
  }

  /**
   * @param {string} kind
   * @param {string} title
   * @param {Side} side
   */
  function drawPane(kind, title, side) {
    const status = side.status ? `status ${side.status}` : "";
    const size = comparison.is_streamed ? count(side.deltas.length, "delta") : "";
    return pane(kind, [title, element("span.soft", listed(status, size))], drawSide(side, focus));
  }

  /** @param {string} rule */
  function toggle(rule) {
    focus = rule === focus ? "" : rule;
    draw();
  }

  for (const [rule, chunks] of Object.entries(row.repairs)) {
    const summary = element("span", plain(comparison.rules[rule].summary));
    const effect = row.tidy_rules.includes(rule) ? "only tidied" : "";
    const extent = element("span.soft", listed(count(chunks, "chunk"), effect));
    buttons.set(
      rule,
      button("button.rule-row", () => toggle(rule), drawRuleTag(row, rule), summary, extent),
    );
  }
  draw();

  const title = comparison.is_streamed ? "The stream" : "The answer, which was not streamed";
  const note = element("p.soft", `${LEGEND} ${noteOnRules(row)}`);
  return section(title, sides, note, [...buttons.values()], examples);
}

/** @param {Row} row */
function noteOnRules(row) {
  if (row.outcome === "running") {
    return "";
  }
  if (Object.keys(row.repairs).length === 0) {
    return "No rule changed anything.";
  }
  return "Changes to the text are marked. Choose a rule to see all that it touched, and how.";
}

/** @param {BeforeAndAfter} example */
function drawExample({ before, after }) {
  return element(
    "div.pair",
    pane("taken", "The rule took", element("pre", before || "(nothing)")),
    pane("made", "It made", element("pre", after || "(nothing)")),
  );
}
