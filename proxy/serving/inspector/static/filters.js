// Which requests the list shows. The address is the one place that holds the choice.

import { readAddress, writeAddress } from "./address.js";
import { byId } from "./dom.js";
import { STATES, stateOf } from "./row.js";

/**
 * For each menu, by its id and its key in the address: a row's values.
 * @type {Record<string, (row: Row) => string[]>}
 */
const MENUS = {
  outcome: (row) => [stateOf(row)],
  rule: (row) => [...Object.keys(row.repairs), ...row.mends, ...row.hints.map((hint) => hint.name)],
  model: (row) => [row.model],
};

const onlyFaults = /** @type {HTMLInputElement} */ (byId("only-faults"));

export function connectFilters() {
  onlyFaults.addEventListener("change", () => {
    writeAddress("faults", onlyFaults.checked ? "only" : "");
  });
  for (const key of Object.keys(MENUS)) {
    menu(key).addEventListener("change", () => writeAddress(key, menu(key).value));
  }
}

/** Sets the controls as the address has it. */
export function showFilters() {
  onlyFaults.checked = Boolean(readAddress("faults"));
  for (const key of Object.keys(MENUS)) {
    const value = readAddress(key);
    offer(key, value);
    menu(key).value = value;
  }
}

/** It changes whenever a filter does. */
export function describeFilters() {
  return JSON.stringify(["faults", ...Object.keys(MENUS)].map(readAddress));
}

/**
 * Adds a row's values to the menus.
 * @param {Row} row
 */
export function offerValuesOf(row) {
  for (const [key, valuesOf] of Object.entries(MENUS)) {
    valuesOf(row).forEach((value) => offer(key, value));
  }
}

/** @param {Row} row */
export function fitsFilters(row) {
  if (readAddress("faults") && !row.is_fault) {
    return false;
  }
  return Object.entries(MENUS).every(([key, valuesOf]) => {
    const wanted = readAddress(key);
    return !wanted || valuesOf(row).includes(wanted);
  });
}

/**
 * @param {string} key
 * @param {string} value
 */
function offer(key, value) {
  const isOffered = [...menu(key).options].some((option) => option.value === value);
  if (isOffered) {
    return;
  }
  const label = key === "outcome" ? STATES[value]?.label : value;
  menu(key).append(new Option(label ?? value, value));
}

/** @param {string} key */
function menu(key) {
  return /** @type {HTMLSelectElement} */ (byId(key));
}
