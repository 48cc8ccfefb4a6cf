// Text enters the page only as text nodes, so no model's output is ever read as markup.

/** `h("p.note", { title: "…" }, "text", child)`. Falsy children are skipped. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const isDrawing = ["svg", "path", "line", "text"].includes(tag);
  const element = document.createElementNS(`http://www.w3.org/${isDrawing ? "2000/svg" : "1999/xhtml"}`, tag);
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
      else element.setAttribute(key, value);
    }
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${+seconds.toFixed(2)} s`);

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const empty = (title, ...text) => [h("h2", title), h("p", ...text)];
