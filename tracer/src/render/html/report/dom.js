// Builds elements. Strings only ever become text.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | null | undefined>} Attributes */

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...present(children));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} name @param {Attributes} attributes @param {Child[]} children */
const tag = (name, attributes = {}, ...children) => filled(document.createElement(name), attributes, children);

/** @param {string} name @param {Attributes} attributes @param {Child[]} children */
const shape = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id @param {Child[]} children */
const show = (id, ...children) => part(id).replaceChildren(...present(children));

/** @param {string} words */
const dim = (words) => tag("span", { class: "dim" }, words);

/** A figure, which gives its exact value when it is pointed at. @param {"td" | "span"} name @param {number} value @param {Unit} unit */
const figure = (name, value, unit = "ns") =>
  tag(name, { class: "figure", "data-value": value, title: exact(value, unit) }, value === 0 ? "-" : rounded(value, unit));
