// DOM and formatting helpers. Text enters the page only as text nodes, never as markup.

/**
 * Return the element with `id`. Throw unless it is an instance of `type`.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function getTypedElement(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new TypeError(`#${id} is not an ${type.name}.`);
}

/** @param {string} id */
export const getElement = (id) => getTypedElement(id, HTMLElement);

/** @param {string} id */
export const getInput = (id) => getTypedElement(id, HTMLInputElement);

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tagName
 * @param {Partial<HTMLElementTagNameMap[T]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function createElement(tagName, properties = {}, ...children) {
  const element = document.createElement(tagName);
  Object.assign(element, properties).append(...children);
  return element;
}

/** @type {(label: string, onclick: () => void) => HTMLButtonElement} */
export const createSmallButton = (label, onclick) =>
  createElement("button", { type: "button", className: "small", onclick }, label);

/** @type {(target: EventTarget, eventName: string) => Promise<Event>} */
export const waitForEvent = (target, eventName) =>
  new Promise((resolve) => target.addEventListener(eventName, resolve, { once: true }));

/** @type {(id: string, listener: () => void) => void} */
export function addSubmitListener(id, listener) {
  getElement(id).onsubmit = (event) => {
    event.preventDefault();
    listener();
  };
}

/** @param {number} seconds Formatted as M:SS or H:MM:SS. */
export function formatTimestamp(seconds) {
  const totalSeconds = Math.round(seconds);
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = Math.floor(totalSeconds / 60) % 60;
  const padNumber = (/** @type {number} */ number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padNumber(minutes)}` : minutes}:${padNumber(totalSeconds % 60)}`;
}

/** @type {(count: number, noun: string) => string} */
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {unknown} error */
export const formatError = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} path Returned without its directory and extension. */
export const getFileStem = (path) => path.replace(/^.*\/|\.[^./]+$/gs, "");

/** @param {string[]} warnings */
export const createWarnings = (warnings) =>
  [...new Set(warnings)].map((text) => createElement("p", { className: "notice warning" }, text));

/** @type {(element: HTMLElement, message: string) => void} */
export function showMessage(element, message) {
  element.textContent = message;
  if (message) element.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLElement} element Scrolled into view, unless the focus has left its section. */
export function revealElement(element) {
  if (element.closest("section")?.contains(document.activeElement)) {
    element.scrollIntoView({ block: "nearest" });
  }
}

/** @param {string} text For the ARIA live region: a final result, never progress. */
export function announceText(text) {
  getElement("live-region").replaceChildren(createElement("span", {}, text));
}

/** @type {(blob: Blob, fileName: string) => void} */
export function downloadBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href));
}

/** @type {(image: HTMLImageElement, blob: Blob) => void} */
export function setImageBlob(image, blob) {
  const url = URL.createObjectURL(blob);
  image.onload = () => URL.revokeObjectURL(url);
  image.src = url;
}

/** @param {HTMLElement} list Made one Tab stop, navigated with the arrow keys, Home and End. */
export function enableRovingTabindex(list) {
  list.addEventListener("keydown", (event) => {
    const item = list.querySelector("li:focus-within");
    const nextItem = {
      ArrowDown: item?.nextElementSibling,
      ArrowUp: item?.previousElementSibling,
      Home: list.firstElementChild,
      End: list.lastElementChild,
    }[event.key];
    if (nextItem === undefined) return;
    event.preventDefault();
    nextItem?.querySelector("button")?.focus();
  });
  list.addEventListener("focusin", () => {
    const item = list.querySelector("li:focus-within");
    if (!item) return;
    for (const button of list.querySelectorAll("button[tabindex='0']")) {
      button.setAttribute("tabindex", "-1");
    }
    for (const button of item.querySelectorAll("button")) button.tabIndex = 0;
  });
}

/**
 * Replace the items of a roving-tabindex `list`. The first row's buttons are the Tab stops.
 * @type {(list: HTMLElement, rows: HTMLButtonElement[][]) => void}
 */
export function setListRows(list, rows) {
  list.replaceChildren();
  for (const [index, buttons] of rows.entries()) {
    for (const button of buttons) button.tabIndex = index ? -1 : 0;
    list.append(createElement("li", {}, ...buttons));
  }
}
