// The build's report, with its own styles, which may be those of an earlier release.

import { ask } from "./client.js";
import { h } from "./dom.js";

export async function report(view) {
  const stored = new DOMParser().parseFromString((await ask("page/report")).html, "text/html");
  const root = view.attachShadow({ mode: "open" });
  root.append(
    ...stored.querySelectorAll("style"),
    h("style", {}, "main { padding: 0; }"),
    ...stored.body.children,
  );
  // The address's fragment names the screen, so a link inside the report must not change it.
  root.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    root.getElementById(link.hash.slice(1))?.scrollIntoView();
  });
}
