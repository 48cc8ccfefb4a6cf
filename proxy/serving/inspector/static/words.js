// Numbers and times as people read them.

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) {
    return `${Math.round(seconds * 1000)} ms`;
  }
  return `${Number(seconds.toFixed(2))} s`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  const ending = number === 1 ? "" : "s";
  return `${number.toLocaleString("en")} ${noun}${ending}`;
}

/** @param {number} secondsSince1970 */
export function clock(secondsSince1970) {
  return new Date(secondsSince1970 * 1000).toLocaleTimeString("en-GB");
}

/**
 * Empty ones are left out.
 * @param {string[]} facts
 */
export function listed(...facts) {
  return facts.filter(Boolean).join(" · ");
}

/** @param {string} markdown */
export function plain(markdown) {
  return markdown.replaceAll("`", "");
}
