// Connects the feed, the list and the open request. The address holds the token and the selection.

import { showRequest } from "./detail.js";
import { byId, empty, h } from "./dom.js";
import { RequestList } from "./list.js";

const RETRY_MS = 2000;

const address = () => new URLSearchParams(location.hash.slice(1));
const token = address().get("token") ?? "";
const list = new RequestList(select);
let shown = "";

async function get(path) {
  const response = await fetch(`inspector/${path}`, { headers: { "x-ssefix-token": encodeURIComponent(token) } });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `status ${response.status}`), { status: response.status });
}

function select(number) {
  location.hash = new URLSearchParams({ token, ...(number && { request: number }) });
}

function showSelection() {
  const number = Number(address().get("request"));
  const row = list.rows.get(number);
  list.mark(number);
  // An open request is drawn again only when it ends, so that it does not move under the reader.
  const state = `${number} ${row?.outcome}`;
  if (state === shown || (!row && shown.startsWith(`${number} `))) return;
  shown = state;
  const wasOpen = document.body.classList.contains("is-open");
  document.body.classList.toggle("is-open", Boolean(row));
  if (row) showRequest(byId("detail"), row, get, () => select(null));
  else byId("detail").replaceChildren(h("div.empty", empty("Choose a request", "See what the server sent, beside what the client got.")));
  if (wasOpen && !row) list.focus();
  else if (row && !byId("requests").checkVisibility?.()) byId("detail").focus();
}

function setConnection(state, label, notice = "") {
  Object.assign(byId("connection"), { className: state, textContent: label });
  Object.assign(byId("notice"), { hidden: !notice, textContent: notice });
  document.body.classList.toggle("is-locked", state === "locked" && !list.rows.size);
}

async function follow() {
  const reader = (await get("feed")).body.pipeThrough(new TextDecoderStream()).getReader();
  setConnection("live", "Live");
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) list.update(JSON.parse(line.slice(5)));
    showSelection();
  }
}

addEventListener("hashchange", () => ((address().get("token") ?? "") === token ? showSelection() : location.reload()));
addEventListener("keydown", (event) => event.key === "Escape" && select(null));
showSelection();

for (;;) {
  const error = await follow().catch((caught) => caught);
  if (error?.status === 403) {
    const cure = "Open the whole address that ssefix printed when it started. It ends in #token=…, and each start has a new one.";
    setConnection("locked", "Locked", `${token ? "This token is not valid." : "This page needs a token."} ${cure}`);
    break;
  }
  setConnection("lost", "Disconnected", error?.status === 404 ? error.message : "The proxy does not answer. Trying again…");
  await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}
