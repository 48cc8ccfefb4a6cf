// The address holds the token, the filters and the open request, so a reload keeps them all.

/** @param {string} key */
export function readAddress(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
}

/**
 * An empty value removes the key.
 * @param {string} key
 * @param {string} value
 */
export function writeAddress(key, value) {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (value) {
    parameters.set(key, value);
  } else {
    parameters.delete(key);
  }
  location.hash = parameters.toString();
}
