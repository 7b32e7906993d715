// DOM helpers. Text is only ever inserted as text nodes, never parsed as HTML.

export const $ = (selector) => document.querySelector(selector);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function createButton(text, onClick, attributes = {}) {
  const button = createHtml("button", { type: "button", ...attributes }, text);
  button.onclick = onClick;
  return button;
}

// Sets the text of an alert, and hides it if `text` is empty.
export function setAlert(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  element.hidden = !text;
}

// Replaces the children only if `data` has changed, which preserves focus and pending clicks.
export function renderIfChanged(element, data, createChildren) {
  const version = JSON.stringify(data);
  if (element.renderedVersion !== version) element.replaceChildren(...createChildren());
  element.renderedVersion = version;
}
