// One request, opened.

import { writeAddress } from "./address.js";
import { drawAttempts } from "./attempts.js";
import { aside, button, element, fill, folder, section } from "./dom.js";
import { drawPlot } from "./plot.js";
import { drawVerdict, firstToken } from "./row.js";
import { fetchComparison, fetchRecording } from "./server.js";
import { drawStream } from "./stream.js";
import { clock, count, listed } from "./words.js";

const LABEL_RESET_MS = 2000;
const DOWNLOAD_MS = 60_000;
const PASSED_THROUGH =
  "It passed through as it was. Only requests that are asked as chat completions are kept.";
const PARTIAL =
  "It reached its size limit, so what is shown here stops early. The answer itself went on.";
const ABOUT_DOWNLOAD =
  "For a bug report, or for ssefix replay. It holds the prompt and the answer. " +
  "The keys that ssefix knows of are masked; read it before you share it.";

/**
 * @param {HTMLElement} main
 * @param {Row} row
 */
export async function showRequest(main, row) {
  const body = element("div", element("p.soft", "Loading…"));
  const hints = row.hints.map(drawHint);
  fill(main, drawTitle(row, body), element("p.soft", factsOf(row)), drawEnding(row), hints, body);
  main.scrollTop = 0;
  if (!row.has_recording) {
    const hasPassed = row.outcome === "ok" || row.outcome === "upstream_error";
    fill(body, hasPassed ? element("p.note", PASSED_THROUGH) : null);
    return;
  }
  try {
    fill(body, drawComparison(row, await fetchComparison(row.number)));
  } catch (error) {
    fill(body, drawProblem(error));
  }
}

/**
 * What has been loaded stays, for a request that cannot be loaded again.
 * @param {HTMLElement} main
 * @param {Row} row
 */
export function showOutOfReach(main, row) {
  main.querySelector(".verdict")?.replaceWith(drawVerdict(row));
  main.querySelector(".download")?.remove();
  main.querySelector(".running")?.remove();
}

/**
 * @param {Row} row
 * @param {HTMLElement} body
 */
function drawTitle(row, body) {
  const back = button("button.back", () => writeAddress("request", ""), "← Requests");
  const title = element("div.title", back, element("h2", row.model || row.route), drawVerdict(row));
  if (row.has_recording) {
    const save = () => download(row).catch((error) => body.prepend(drawProblem(error)));
    const saver = button("button.download", save, "Download recording");
    saver.title = ABOUT_DOWNLOAD;
    title.append(saver);
  }
  return title;
}

/** @param {Row} row */
function factsOf(row) {
  return listed(
    clock(row.time),
    `id ${row.id}`,
    row.route,
    row.status ? `status ${row.status}` : "",
    firstToken(row),
    row.prompt_tokens ? `${count(row.prompt_tokens, "token")} in` : "",
    row.completion_tokens ? `${count(row.completion_tokens, "token")} out` : "",
  );
}

/** @param {Row} row */
function drawEnding(row) {
  if (row.error) {
    return aside("failure", "It failed:", row.error);
  }
  if (row.outcome === "client_left") {
    return element("p.note", "The client left before the end.");
  }
  if (row.outcome === "running") {
    return element(
      "p.note.running",
      "It is still running. This is what had come when you opened it.",
    );
  }
  return null;
}

/**
 * @param {Row} row
 * @param {Comparison} comparison
 */
function drawComparison(row, comparison) {
  const { attempts, response } = comparison;
  const reply = attempts.at(-1)?.reply ?? { status: null, deltas: [], error: "", bytes: "" };
  const stream = drawStream(row, comparison, reply);
  const plot = drawPlot(reply, response);
  const tries = attempts.length ? drawAttempts(attempts) : null;
  return [
    comparison.is_partial ? aside("hint", "The recording is not whole.", PARTIAL) : null,
    attempts.length > 1 ? [tries, stream] : stream,
    plot && section("When text arrived, and when it was sent", plot),
    drawCalls(comparison.calls),
    attempts.length > 1 ? null : tries,
    section(
      "In full",
      folder("The client's request", comparison.request),
      folder("What the server sent, byte for byte", reply.bytes),
      folder("What the client got, byte for byte", response.bytes),
    ),
  ];
}

/** @param {Comparison["calls"]} calls */
function drawCalls(calls) {
  if (calls.length === 0) {
    return null;
  }
  const drawn = calls.map((call) => {
    const choice = call.choice ? element("span.soft", ` in choice ${call.choice + 1}`) : null;
    return element(
      "div.call",
      element("strong", call.name),
      choice,
      element("pre", call.arguments),
    );
  });
  return section("The tool calls that the client got", drawn);
}

/** @param {Hint} hint */
function drawHint(hint) {
  const drawn = aside("hint", "Hint:", `this model ${hint.symptom}.`);
  if (hint.config) {
    drawn.append(drawCopyable(`In ${hint.table}`, hint.config));
  }
  if (hint.flag) {
    drawn.append(drawCopyable("Flag, for every model", hint.flag));
  }
  return drawn;
}

/**
 * @param {string} label
 * @param {string} text
 */
function drawCopyable(label, text) {
  const code = element("code", text);
  const copier = button("button", copy, "Copy");
  copier.ariaLabel = `Copy: ${label}`;

  async function copy() {
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      copier.textContent = "Copied";
    } catch {
      // There is no clipboard on plain HTTP beyond localhost, so the selection has to do.
      copier.textContent = "Press Ctrl-C";
    }
    setTimeout(() => fill(copier, "Copy"), LABEL_RESET_MS);
  }

  return element("div.copyable", element("span.soft", label), code, copier);
}

/** @param {Row} row */
async function download(row) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await fetchRecording(row.number));
  link.download = `ssefix-${row.number}.jsonl`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_MS);
}

/** @param {unknown} error */
function drawProblem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return aside("failure", "That did not work:", message);
}
