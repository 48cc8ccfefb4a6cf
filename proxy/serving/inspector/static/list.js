// The recent requests. While someone reads the list, new ones wait behind a button.

import { writeAddress } from "./address.js";
import { button, byId, element, fill, placeholder } from "./dom.js";
import { describeFilters, fitsFilters, offerValuesOf } from "./filters.js";
import { drawRow } from "./row.js";
import { count } from "./words.js";

export class RequestList {
  /**
   * All that the proxy keeps, by number.
   * @type {Map<number, Row>}
   */
  rows = new Map();
  /**
   * Those on the page, the newest first.
   * @type {Map<number, HTMLElement>}
   */
  #buttons = new Map();
  #list = byId("requests");
  #column = byId("column");
  #more = byId("more");
  #open = 0;
  #lastOpen = 0;
  #filters = describeFilters();

  constructor() {
    this.#more.addEventListener("click", () => this.#showNewest());
    // Until the event is over, the column still counts as hovered.
    this.#column.addEventListener("pointerleave", () => setTimeout(() => this.#refresh()));
    this.#list.addEventListener("scroll", () => this.#refresh());
    this.#list.addEventListener("keydown", (event) => this.#moveFocus(event));
  }

  /** @param {FeedUpdate} update */
  update({ rows, oldest }) {
    for (const row of this.rows.values()) {
      if (row.number < oldest) {
        this.#redrawRow({ ...row, outcome: "gone" });
        this.rows.delete(row.number);
      }
    }
    for (const row of rows) {
      this.#keep(row);
      offerValuesOf(row);
    }
    this.#refresh();
  }

  /** Without a connection, nobody knows whether a request still runs. */
  noteDisconnect() {
    for (const row of this.rows.values()) {
      if (row.outcome === "running") {
        this.#keep({ ...row, outcome: "unknown" });
      }
    }
  }

  clear() {
    this.rows.clear();
    this.#redraw();
  }

  /** @param {number} open The number of the open request, or 0. */
  followAddress(open) {
    this.#open = open;
    this.#lastOpen = open || this.#lastOpen;
    if (this.#filters !== describeFilters()) {
      this.#filters = describeFilters();
      this.#redraw();
    }
    this.#markOpenRow();
  }

  focus() {
    this.#buttons.get(this.#lastOpen)?.focus();
  }

  /** @param {Row} row */
  #keep(row) {
    const hasChanged = JSON.stringify(row) !== JSON.stringify(this.rows.get(row.number));
    this.rows.set(row.number, row);
    if (hasChanged) {
      this.#redrawRow(row);
    }
  }

  /** @param {Row} row */
  #redrawRow(row) {
    const drawn = this.#buttons.get(row.number);
    if (drawn) {
      fill(drawn, drawRow(row));
    }
  }

  get #wanted() {
    const rows = [...this.rows.values()].filter(fitsFilters);
    return rows.sort((one, other) => other.number - one.number);
  }

  get #isBeingRead() {
    if (this.#list.scrollTop > 0 || this.#list.querySelector(":hover, :focus-visible")) {
      return true;
    }
    // The way to the button leads out of the list, and the button must still be there at its end.
    return !this.#more.hidden && (this.#column.matches(":hover") || this.#more.matches(":focus"));
  }

  #refresh() {
    const wanted = this.#wanted;
    const waiting = wanted.filter((row) => !this.#buttons.has(row.number)).length;
    const isOutdated = waiting > 0 || wanted.length !== this.#buttons.size;
    if (this.#buttons.size === 0 || (isOutdated && !this.#isBeingRead)) {
      this.#redraw();
      this.#buttons.get(this.#open)?.scrollIntoView({ block: "nearest" });
      return;
    }
    this.#more.hidden = waiting === 0;
    this.#more.textContent = `↑ ${waiting} new`;
  }

  #showNewest() {
    this.#redraw();
    this.#list.scrollTop = 0;
    this.#list.querySelector("button")?.focus();
  }

  #redraw() {
    const focused = /** @type {HTMLElement | null} */ (this.#list.querySelector(":focus"));
    const buttons = new Map();
    for (const row of this.#wanted) {
      const open = () => writeAddress("request", String(row.number));
      buttons.set(
        row.number,
        this.#buttons.get(row.number) ?? button("button", open, drawRow(row)),
      );
    }
    this.#buttons = buttons;
    const items = [...buttons.values()].map((each) => element("li", each));
    fill(this.#list, items);
    focused?.focus({ preventScroll: true });
    this.#markOpenRow();
    this.#more.hidden = true;
    this.#explainIfEmpty();
  }

  #explainIfEmpty() {
    const note = byId("empty");
    note.hidden = this.#buttons.size > 0;
    let content = placeholder(
      "Nothing fits the filter",
      `${count(this.rows.size, "request")} hidden.`,
    );
    if (this.rows.size === 0) {
      const url = element("code", new URL("../v1", location.href).href);
      content = placeholder(
        "No requests yet",
        "Point a client at ",
        url,
        ", and its requests appear here.",
      );
    }
    // Drawing it anew would undo a selection of the URL.
    if (note.textContent !== content.map((each) => each.textContent).join("")) {
      fill(note, content);
    }
  }

  /** The list is one stop for the Tab key. */
  #markOpenRow() {
    const [newest] = this.#buttons.values();
    const tabStop = this.#buttons.get(this.#lastOpen) ?? newest;
    for (const [number, each] of this.#buttons) {
      each.ariaCurrent = String(number === this.#open);
      each.tabIndex = each === tabStop ? 0 : -1;
    }
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const buttons = [...this.#buttons.values()];
    const position = buttons.findIndex((each) => each === document.activeElement);
    /** @type {Record<string, HTMLElement | undefined>} */
    const targets = {
      ArrowDown: buttons[position + 1],
      ArrowUp: buttons[position - 1],
      Home: buttons[0],
      End: buttons.at(-1),
    };
    const target = targets[event.key];
    if (target) {
      event.preventDefault();
      target.focus();
    }
  }
}
