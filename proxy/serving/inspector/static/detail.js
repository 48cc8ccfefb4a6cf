// One request, opened.

import { drawSide } from "./deltas.js";
import { count, h } from "./dom.js";
import { clock, firstToken, verdict } from "./list.js";
import { drawPlot } from "./plot.js";

const plain = (summary) => summary.replaceAll("`", "");
const section = (title, ...children) => h("section", h("h3", title), ...children);
const folder = (title, text) => text && h("details", h("summary", title), h("pre", text));
const pane = (name, title, ...children) => h(`div.pane.${name}`, h("h4", title), ...children);

function copyable(label, line) {
  const code = h("code", line);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    // There is no clipboard on plain HTTP beyond localhost, so the selection has to do.
    const isCopied = await navigator.clipboard?.writeText(line).then(() => true, () => false);
    target.textContent = isCopied ? "Copied" : "Press Ctrl-C";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  }
  return h("div.copyable", h("span.soft", label), code, h("button", { onclick: copy, "aria-label": `Copy: ${label}` }, "Copy"));
}

function drawHint(row, hint) {
  const cures = hint.flag ? [copyable(`In ${hint.table}`, hint.config), copyable("Flag, for every model", hint.flag)] : [];
  return h("aside.hint", h("p", h("strong", "Hint: "), `this model ${hint.symptom}.`), cures);
}

function drawStream(row, data) {
  const sides = h("div.pair");
  const buttons = Object.entries(data.rules).map(([name, summary]) =>
    h("button.rule-row", { "aria-pressed": false, onclick: (event) => draw(event.currentTarget.ariaPressed === "true" ? "" : name), "data-rule": name },
      h("span.tag.repair", name), h("span", plain(summary)), row.repairs[name] && h("span.soft", count(row.repairs[name], "chunk"))),
  );
  const size = (deltas) => data.is_streamed && h("span.soft", count(deltas.length, "chunk"));
  function draw(focus) {
    for (const button of buttons) button.ariaPressed = button.dataset.rule === focus;
    sides.replaceChildren(
      pane("before", ["The server sent", size(data.before)], drawSide(data.before, focus)),
      pane("after", ["The client got", size(data.after)], drawSide(data.after, focus)),
    );
  }
  draw("");
  const note = buttons.length
    ? "Changes to the text are marked. Choose a rule to see all that it touched."
    : "No rule changed anything.";
  const title = data.is_streamed ? "The stream" : "The answer, which was not streamed";
  return section(title + (data.bridged ? ", as chat" : ""), sides, h("p.soft", `Each box is one delta, and ∅ one without text. ${note}`), buttons);
}

function drawMends({ mends, mended, refusals }) {
  const said = refusals.map((message) => h("blockquote", h("span.soft", "The server said: "), message.slice(0, 1000)));
  const rows = Object.entries(mends).map(([name, summary]) => h("p.rule-row", h("span.tag.mend", name), plain(summary)));
  const [before, after] = mended.map((text) => h("pre", text));
  const pair = h("div.pair", pane("before", "The client asked", before), pane("after", "The server was asked", after));
  return section("The request was mended", said, rows, pair, h("p.soft", "Only what differs is shown."));
}

function drawComparison(row, data) {
  const plot = drawPlot(data.before, data.after);
  const calls = data.calls.map((call) => h("div.call", h("strong", call.name), h("pre", call.arguments)));
  return [
    data.error && h("aside.failure", h("p", h("strong", "The client got an error: "), data.error)),
    (data.before.length || data.after.length) && drawStream(row, data),
    plot && section("When text arrived, and when it was sent", plot),
    data.mended.length && drawMends(data),
    calls.length && section("Tool calls", calls),
    section("In full", folder("Reasoning", data.reasoning), folder("The client's request", data.bridged ?? data.request), folder("As a chat request", data.bridged && data.request)),
  ];
}

export async function showRequest(main, row, get, close) {
  async function download() {
    const blob = await (await get(`requests/${row.number}/recording`)).blob();
    const link = h("a", { href: URL.createObjectURL(blob), download: `ssefix-${row.number}.jsonl` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  const body = h("div", h("p.soft", "Loading…"));
  const fail = (error) => body.prepend(h("aside.failure", h("p", `That did not work: ${error.message}`)));
  const facts = [clock(row), row.route, row.upstream && `upstream ${row.upstream}`, row.status && `status ${row.status}`, firstToken(row)];
  const purpose = "For a bug report, or for ssefix replay. It holds the prompt and the answer, but no keys.";
  main.replaceChildren(
    h("div.title",
      h("button.back", { onclick: close }, "← Requests"),
      h("h2", row.model || row.route),
      verdict(row),
      row.has_recording && h("button.download", { onclick: () => download().catch(fail), title: purpose }, "Download recording")),
    h("p.soft", facts.filter(Boolean).join(" · ")),
    ...row.failed_upstreams.map((name) => h("aside.failure", h("p", `Upstream ${name} was not available, so its fallback was asked.`))),
    ...row.hints.map((hint) => drawHint(row, hint)),
    body,
  );
  main.scrollTop = 0;
  if (!row.has_recording) {
    const passed = row.outcome === "running" ? "It is still running." : "It passed through as it was. Only chat completions and bridged responses are kept.";
    return body.replaceChildren(row.error ? h("aside.failure", h("p", h("strong", "It failed: "), row.error)) : h("p", passed));
  }
  try {
    const data = await (await get(`requests/${row.number}`)).json();
    const snapshot = row.outcome === "running" && h("p.soft", "It is still running. This is what had come when you opened it.");
    if (body.isConnected) body.replaceChildren(...[snapshot, ...drawComparison(row, data)].filter(Boolean));
  } catch (error) {
    body.replaceChildren();
    fail(error);
  }
}
