// The build's report, with its own styles, which may be those of an earlier release.

import { ask, attempt } from "./client.js";
import { h } from "./dom.js";

export async function report(view) {
  const root = view.attachShadow({ mode: "open" });

  async function show(aspect) {
    const stored = new DOMParser().parseFromString((await ask("page/report", { aspect })).html, "text/html");
    const fitted = h("style", {}, "main { max-width: none; padding: 0; }");
    root.replaceChildren(...stored.querySelectorAll("style"), fitted, ...stored.body.children);
    scrollTo(0, 0);
  }

  // A link leads to a part of the report or to an aspect's own, and must not change the address.
  root.addEventListener("click", (event) => {
    const target = event.target.closest("a")?.getAttribute("href");
    if (!target) return;
    event.preventDefault();
    if (target.startsWith("#")) root.getElementById(target.slice(1))?.scrollIntoView();
    else attempt(() => show(decodeURIComponent(target).split("/").at(-2)));
  });
  await show();
}
