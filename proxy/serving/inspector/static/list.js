// The recent requests. While someone reads the list, new ones wait behind a button.

import { byId, count, duration, empty, h } from "./dom.js";

const OUTCOMES = {
  ok: "OK",
  running: "Running",
  client_left: "Client left",
  refused: "Refused",
  unreachable: "Unreachable",
  timeout: "Timed out",
  cut: "Cut off",
  upstream_error: "Server error",
  shutdown: "Shut down",
  internal_error: "Proxy error",
};

export function verdict(row) {
  if (row.outcome === "ok" && row.hints.length) return h("span.verdict.hint", "Needs a setting");
  if (row.outcome === "ok" && row.failed_upstreams.length) return h("span.verdict.hint", "Fell back");
  if (row.outcome === "ok" && row.is_unrepaired) return h("span.verdict", "Not checked");
  if (row.outcome === "ok" && row.is_fault) return h("span.verdict.repair", "Repaired");
  return h(row.is_fault ? "span.verdict.failure" : "span.verdict", OUTCOMES[row.outcome]);
}

export const clock = (row) => new Date(row.time * 1000).toLocaleTimeString("en-GB");

export const firstToken = (row) => row.first_token_seconds !== null && `first token ${duration(row.first_token_seconds)}`;

function contents(row) {
  const tags = [
    ...row.failed_upstreams.map((name) => h("span.tag.failure", `${name} failed`)),
    ...row.hints.map((hint) => h("span.tag.hint", `hint: ${hint.name}`)),
    ...row.mends.map((name) => h("span.tag.mend", `mend: ${name}`)),
    ...Object.keys(row.repairs).map((name) => h("span.tag.repair", name)),
  ];
  const none = row.error || (row.outcome === "running" ? "…" : row.has_recording && !row.is_unrepaired ? "Nothing to repair" : "Passed through");
  return [
    h("span.line", h("strong", row.model || row.route), verdict(row)),
    h("span.line.soft", h("span", [clock(row), row.upstream, firstToken(row)].filter(Boolean).join(" · "))),
    h("span.line.soft", h("span", row.route)),
    h("span.line.tags", { title: tags.map((tag) => tag.textContent).join(", ") }, tags.length ? tags : h("span.soft", none)),
  ];
}

export class RequestList {
  rows = new Map();
  #buttons = new Map();
  #list = byId("requests");
  #column = this.#list.closest("nav");
  #open = 0;
  #lastOpen = 0;
  #select;

  constructor(select) {
    this.#select = select;
    for (const id of ["only-faults", "model"]) byId(id).addEventListener("change", () => this.#redraw());
    byId("more").addEventListener("click", () => (this.#redraw(), (this.#list.scrollTop = 0), this.#list.querySelector("button")?.focus()));
    this.#column.addEventListener("pointerleave", () => setTimeout(() => this.#refresh()));
    this.#list.addEventListener("scroll", () => this.#refresh());
    this.#list.addEventListener("keydown", (event) => this.#move(event));
  }

  update({ rows, oldest }) {
    for (const number of this.rows.keys()) if (number < oldest) this.rows.delete(number);
    for (const row of rows) {
      this.rows.set(row.number, row);
      this.#buttons.get(row.number)?.replaceChildren(...contents(row));
      const isNew = row.model && ![...byId("model").options].some((option) => option.value === row.model);
      if (isNew) byId("model").append(h("option", { value: row.model }, row.model));
    }
    this.#refresh();
  }

  mark(number) {
    this.#open = number;
    this.#lastOpen = number || this.#lastOpen;
    const stop = this.#buttons.get(this.#lastOpen) ?? this.#buttons.values().next().value;
    for (const [each, button] of this.#buttons) {
      button.setAttribute("aria-current", each === number);
      button.tabIndex = button === stop ? 0 : -1;
    }
  }

  focus() {
    this.#buttons.get(this.#lastOpen)?.focus();
  }

  get #wanted() {
    const model = byId("model").value;
    const fits = (row) => (row.is_fault || !byId("only-faults").checked) && (!model || row.model === model);
    return [...this.rows.values()].filter(fits).sort((one, other) => other.number - one.number);
  }

  get #isRead() {
    if (this.#list.scrollTop > 0) return true;
    if (this.#list.querySelector(":hover, :focus-visible")) return true;
    // The way to the button leads out of the list, and the button must still be there at its end.
    const more = byId("more");
    if (more.hidden) return false;
    return this.#column.matches(":hover") || more.matches(":focus-visible");
  }

  #refresh() {
    const waiting = this.#wanted.filter((row) => !this.#buttons.has(row.number)).length;
    if (!this.#buttons.size || (waiting && !this.#isRead)) this.#redraw();
    else Object.assign(byId("more"), { hidden: !waiting, textContent: `↑ ${waiting} new` });
  }

  #redraw() {
    const focused = this.#list.querySelector(":focus");
    const make = (row) => h("button", { onclick: () => this.#select(row.number) }, contents(row));
    this.#buttons = new Map(this.#wanted.map((row) => [row.number, this.#buttons.get(row.number) ?? make(row)]));
    this.#list.replaceChildren(...[...this.#buttons.values()].map((button) => h("li", button)));
    focused?.focus({ preventScroll: true });
    this.mark(this.#open);
    byId("more").hidden = true;
    byId("empty").hidden = this.#buttons.size > 0;
    byId("empty").replaceChildren(
      ...(this.rows.size
        ? empty("Nothing fits the filter", `${count(this.rows.size, "request")} hidden.`)
        : empty("No requests yet", "Point a client at ", h("code", new URL("../v1", location.href).href), ", and its requests appear here.")),
    );
  }

  #move(event) {
    const buttons = [...this.#buttons.values()];
    const at = buttons.indexOf(document.activeElement);
    const target = buttons[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key]];
    if (!target) return;
    event.preventDefault();
    target.focus();
  }
}
