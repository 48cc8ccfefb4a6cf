// One request in the list, and the word for how it went.

import { element } from "./dom.js";
import { clock, duration, listed } from "./words.js";

/**
 * By `stateOf`. `tone` is a class in style.css.
 * @type {Record<string, {label: string, tone: string}>}
 */
export const STATES = {
  running: { label: "Running", tone: "neutral" },
  clean: { label: "OK", tone: "neutral" },
  tidied: { label: "OK, tidied", tone: "neutral" },
  unchecked: { label: "Not checked", tone: "neutral" },
  client_left: { label: "Client left", tone: "neutral" },
  repaired: { label: "Repaired", tone: "repair" },
  fell_back: { label: "Fell back", tone: "hint" },
  needs_setting: { label: "Needs a setting", tone: "hint" },
  refused: { label: "Refused", tone: "failure" },
  unreachable: { label: "Unreachable", tone: "failure" },
  timeout: { label: "Timed out", tone: "failure" },
  cut: { label: "Cut off", tone: "failure" },
  upstream_error: { label: "Server error", tone: "failure" },
  shutdown: { label: "Shut down", tone: "failure" },
  internal_error: { label: "Proxy error", tone: "failure" },
  unknown: { label: "End unknown", tone: "neutral" },
  gone: { label: "No longer kept", tone: "neutral" },
};

/** @param {Row} row */
export function stateOf(row) {
  if (row.outcome === "ok" && row.condition) {
    return row.condition;
  }
  return row.outcome;
}

/** @param {Row} row */
export function drawVerdict(row) {
  const { label, tone } = STATES[stateOf(row)];
  return element(`span.verdict.${tone}`, label);
}

/** @param {Row} row */
export function firstToken(row) {
  if (row.first_token_seconds === null) {
    return "";
  }
  return `first token ${duration(row.first_token_seconds)}`;
}

/**
 * @param {Row} row
 * @param {string} rule
 */
export function drawRuleTag(row, rule) {
  const tone = row.tidy_rules.includes(rule) ? "neutral" : "repair";
  return element(`span.tag.${tone}`, rule);
}

/** @param {Row} row */
export function drawRow(row) {
  const tags = [
    row.failed_upstreams.map((name) => element("span.tag.failure", `${name} failed`)),
    row.hints.map((hint) => element("span.tag.hint", `hint: ${hint.name}`)),
    row.mends.map((name) => element("span.tag.mend", `mend: ${name}`)),
    Object.keys(row.repairs).map((name) => drawRuleTag(row, name)),
  ];
  return [
    element("span.line", element("strong", row.model || row.route), drawVerdict(row)),
    element("span.line.soft", listed(clock(row.time), row.upstream, firstToken(row))),
    element("span.line.soft", listed(row.route.replace("POST ", ""), row.id)),
    row.error && element("span.reason", row.error),
    element("span.tags", tags),
  ];
}
