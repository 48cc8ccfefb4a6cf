// Text enters the page only as text nodes, so no model's output is ever read as markup.

/**
 * @param {string} name A tag, and its classes after dots: "p.soft".
 * @param {Content[]} content
 */
export function element(name, ...content) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  fill(made, content);
  return made;
}

/**
 * @param {string} name As for `element`.
 * @param {() => void} onClick
 * @param {Content[]} content
 */
export function button(name, onClick, ...content) {
  const made = element(name, content);
  made.addEventListener("click", onClick);
  return made;
}

/**
 * Replaces all that `parent` holds.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function fill(parent, ...content) {
  parent.replaceChildren();
  append(parent, content);
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
function append(parent, content) {
  if (Array.isArray(content)) {
    content.forEach((each) => append(parent, each));
  } else if (content) {
    parent.append(content);
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function section(title, ...content) {
  return element("section", element("h3", title), content);
}

/**
 * @param {string} kind
 * @param {Content} title
 * @param {Content[]} content
 */
export function pane(kind, title, ...content) {
  return element(`div.pane.${kind}`, element("h4", title), content);
}

/**
 * @param {string} kind
 * @param {string} lead
 * @param {string} text
 */
export function aside(kind, lead, text) {
  return element(`aside.${kind}`, element("p", element("strong", lead), " ", text));
}

/**
 * A text that opens on a click, or nothing if it is empty.
 * @param {string} title
 * @param {string} text
 */
export function folder(title, text) {
  if (!text) {
    return null;
  }
  return element("details", element("summary", title), element("pre", text));
}

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function placeholder(title, ...content) {
  return [element("h2", title), element("p", content)];
}
