// Builds elements. A string only ever becomes text, with its unseen characters spelled out.

import { printable, visible } from "./text.js";

/** `h("a.button", {href, onclick}, ...children)`. Attributes are optional; empty values are left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return built(document.createElement(tag), classes, rest);
}

export function svg(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return built(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function fill(element, ...children) {
  element.replaceChildren();
  return add(element, ...children);
}

export function add(element, ...children) {
  const isPlain = element.localName === "option" || element instanceof SVGElement;
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (isEmpty(child)) continue;
    else element.append(...(isPlain ? [printable(String(child))] : visible(String(child))));
  }
  return element;
}

/** An element whose text is spelled out by other rules than the usual: see `visible`. */
export function withText(name, text, options) {
  const element = h(name);
  element.append(...visible(text, options));
  return element;
}

const isEmpty = (value) => value === null || value === undefined || value === false;

function built(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (isEmpty(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "title" || name === "aria-label") element.setAttribute(name, printable(value));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, rest);
}
