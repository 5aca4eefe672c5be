// The page's frame: it shows the screen that the address names.

import { ask, attempt, keepToken } from "./client.js";
import { counted, fill, h, heading } from "./dom.js";
import { label } from "./label.js";
import { report } from "./report.js";
import { review } from "./review.js";
import { search } from "./search.js";

const SCREENS = new Map(Object.entries({ search, label, review, report }));
const screen = document.getElementById("screen");

async function show() {
  const name = SCREENS.has(location.hash.slice(1)) ? location.hash.slice(1) : "search";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  // Each showing has its own element, so that a late answer cannot cover the next screen.
  const view = h("div", { class: name });
  fill(screen, view);
  const about = await ask("page/about");
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · ${about.name} · bsse`;
  document.getElementById("index-name").textContent = about.name;
  const version = h("span", {}, ` · version ${about.version}`);
  fill(document.getElementById("index-facts"), counted(about.rows, "row"), version);
  const shown = SCREENS.get(name)(view, about);
  // A screen reader then reads the new screen's title, and Tab goes on from there.
  if (document.activeElement.matches("nav a")) view.querySelector("h1")?.focus({ preventScroll: true });
  await shown;
}

function askForToken() {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    attempt(show);
  };
  fill(
    screen,
    heading("This server needs its token", "That is the BSSE_API_TOKEN that it was started with."),
    h(
      "form",
      { class: "card controls", onsubmit },
      h("label", { class: "grow" }, "Token", token),
      h("button", { class: "primary" }, "Open"),
    ),
  );
  token.focus();
}

function pressButton(event) {
  const isTyping = event.target.matches("input, textarea, select");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const buttons = [...screen.querySelectorAll("[aria-keyshortcuts]")];
  buttons.find((button) => button.ariaKeyShortcuts === event.key.toLowerCase())?.click();
}

addEventListener("hashchange", () => attempt(show));
// The link of the screen on show starts it afresh.
document.querySelector("nav").addEventListener("click", ({ target }) => target.hash === location.hash && attempt(show));
addEventListener("needs token", askForToken);
addEventListener("keydown", pressButton);
attempt(show);
