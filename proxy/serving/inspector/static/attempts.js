// Each call to an upstream: why it was made, what was changed for it, and what came back.

import { drawSide } from "./deltas.js";
import { element, folder, pane, section } from "./dom.js";
import { duration, listed, plain } from "./words.js";

/** @type {Record<string, string>} */
const SOURCES = {
  phrase: "for the server's words",
  guess: "as a guess",
  memory: "from memory of earlier requests",
  config: "by the config",
};

/** @param {Attempt[]} attempts */
export function drawAttempts(attempts) {
  const title =
    attempts.length === 1 ? "The server was asked once" : `It took ${attempts.length} tries`;
  const items = attempts.map((attempt) => drawAttempt(attempt, attempt === attempts.at(-1)));
  return section(title, element("ol.attempts", items));
}

/**
 * @param {Attempt} attempt
 * @param {boolean} isLast Its reply stands beside the client's response.
 */
function drawAttempt(attempt, isLast) {
  const { reply } = attempt;
  const status = reply.status ? `status ${reply.status}` : "no reply";
  const facts = listed(`upstream ${attempt.upstream}`, `at ${duration(attempt.time)}`, status);
  return element(
    "li",
    element("p", element("code.route", attempt.path), " ", element("span.soft", facts)),
    element("p.why", attempt.reason),
    attempt.mends.map(drawMend),
    attempt.difference && drawDifference(attempt.difference),
    isLast ? null : pane("earlier", "The server sent", drawSide(reply)),
    folder("The request that it got", attempt.request),
    isLast ? null : folder("Its reply, byte for byte", reply.bytes),
  );
}

/** @param {Attempt["mends"][number]} mend */
function drawMend({ name, source, summary }) {
  const why = element("span.soft", SOURCES[source]);
  return element(
    "p.rule-row",
    element("span.tag.mend", name),
    element("span", plain(summary)),
    why,
  );
}

/** @param {BeforeAndAfter} difference */
function drawDifference({ before, after }) {
  return element(
    "div.pair",
    pane("unmended", "What differs, before", element("pre", before)),
    pane("mended", "After the mends", element("pre", after)),
  );
}
