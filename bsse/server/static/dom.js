// Building elements. Children are nodes or text, and never markup, so a row's text stays text.

const UNBROKEN_CHARACTERS = 12; // A date or a code is hard to read across two lines.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replace an element's children, and keep the keyboard's focus inside it if it was there. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...present(children));
  if (!focused || focused.isConnected) return;
  const same = [...element.querySelectorAll("[id]:enabled")].find((e) => e.id === focused.id);
  (same ?? element.querySelector("[tabindex='-1']"))?.focus({ preventScroll: true });
}

/** Scroll back to an element's top, if that has left the screen. */
export function showTop(element) {
  if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const heading = (title, lead) =>
  h("div", { class: "title" }, h("h1", { tabindex: -1 }, title), lead && h("p", {}, lead));

export const waiting = (text) => h("p", { class: "card waiting", role: "status" }, text);

/** A button that a key also presses. The page's listener finds it by `aria-keyshortcuts`. */
export const keyButton = (text, key, attributes) =>
  h(
    "button",
    { type: "button", id: `key-${key}`, "aria-keyshortcuts": key, ...attributes },
    text,
    h("kbd", { "aria-hidden": "true" }, key),
  );

export const announce = (text) => (document.getElementById("announcement").textContent = text);

export const counted = (n, thing) => `${n.toLocaleString("en")} ${thing}${n === 1 ? "" : "s"}`;

export const rounded = (number) => Number(number.toPrecision(3)).toLocaleString("en");

/** A share, which is never shown as 0% or 100% unless it is. */
export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

export function probability(share) {
  if (share == null) return "";
  const tone = share >= 0.8 ? "good" : share >= 0.2 ? "fair" : "faint";
  return h("span", { class: `chip ${tone}` }, percent(share));
}

// On a phone the styles lay each row out as a card. The roles keep it a table for a screen reader.
export const table = (label, names, ...groups) =>
  h(
    "div",
    { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    h(
      "table",
      { class: "rows", role: "table" },
      h("thead", {}, tableRow({}, names.map(columnHeader))),
      groups.map((rows) => h("tbody", {}, rows)),
    ),
  );

const columnHeader = (name) =>
  h("th", { scope: "col", role: "columnheader" }, name || h("span", { class: "unseen" }, "Actions"));

export const tableRow = (attributes, ...cells) => h("tr", { role: "row", ...attributes }, cells);

export function cell(name, content, attributes) {
  const element = h("td", { role: "cell", "data-name": name, ...attributes }, content);
  element.classList.toggle("short", element.textContent.length <= UNBROKEN_CHARACTERS);
  return element;
}

export const rowHeader = (text) => h("th", { scope: "row", role: "rowheader" }, text);
