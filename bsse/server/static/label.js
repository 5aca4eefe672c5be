// Label: one pair at a time, with its differences marked.

import { ask, oneAtATime } from "./client.js";
import { announce, counted, fill, h, heading, keyButton, showTop, waiting } from "./dom.js";

export async function label(view, about) {
  const title = heading("Are these the same?", about.answers && `Each answer is saved to ${about.answers} at once.`);
  if (!about.answers) {
    const command = h("code", {}, `--answers answers.csv${about.aspects.length > 1 ? " --by ASPECT" : ""}`);
    return fill(view, title, h("p", { class: "card" }, "The page only reads. To label, start the server with ", command, "."));
  }
  const body = h("div", { class: "split" });
  const turn = oneAtATime(body);
  fill(view, title, body);

  async function send(action, pair) {
    const state = await ask("page/label", { action, pair });
    const act = (next) => () => turn(() => send(next, state.pair));
    fill(body, questionCard(state, act), (state.pair || state.tally) && progressCard(state, about));
    showTop(body);
    if (action !== "show") announce(`${action === "undo" ? "Taken back" : "Saved"}. ${spoken(state)}`);
  }

  fill(body, waiting("Choosing the pairs that teach most…"));
  await send("show");
}

const text = (runs) => runs.map(([run]) => run).join("");

const differs = (left, right) => [...left, ...right].some(([, isOdd]) => isOdd);

function spoken({ pair, columns }) {
  if (!pair) return "No pair is left.";
  const odd = columns.filter(([, left, right]) => differs(left, right)).map(([name]) => name);
  return `Next: ${pair.join(" and ")}, which differ in ${odd.join(", ") || "nothing"}.`;
}

function questionCard({ pair, columns, given, why_none }, act) {
  const undo = keyButton("Undo", "u", { onclick: act("undo"), disabled: !given });
  if (!pair) {
    return h("section", { class: "card" }, h("p", { tabindex: -1 }, why_none), undo);
  }
  const side = (runs) =>
    text(runs)
      ? h("td", { role: "cell" }, runs.map(([run, isOdd]) => (isOdd ? h("mark", {}, run) : run)))
      : h("td", { role: "cell", class: "blank" }, "empty");
  const lines = columns.map(([name, left, right]) => {
    const sign = differs(left, right) && h("span", { class: "sign", role: "img", "aria-label": "differs" }, "≠");
    return h("tr", { role: "row" }, h("th", { scope: "row", role: "rowheader" }, name, sign), side(left), side(right));
  });
  const names = [h("span", { class: "unseen" }, "Column"), ...pair];
  return h(
    "section",
    { class: "card question", "aria-label": "The pair", tabindex: -1 },
    h(
      "table",
      { class: "pair", role: "table" },
      h("thead", {}, h("tr", { role: "row" }, names.map((name) => h("th", { scope: "col", role: "columnheader" }, name)))),
      h("tbody", {}, lines),
    ),
    h(
      "div",
      { class: "verdicts" },
      keyButton("Yes", "y", { class: "solid good", onclick: act("yes") }),
      keyButton("No", "n", { class: "solid poor", onclick: act("no") }),
      keyButton("Unsure", "?", { onclick: act("unsure") }),
      undo,
    ),
  );
}

function progressCard(state, about) {
  const inRound = state.given && ((state.given - 1) % state.round) + 1;
  const fact = (name, value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  const advice = state.can_stop
    ? "You can stop. More answers would change little."
    : state.changed == null
      ? `Keep going. It takes about ${state.round} answers to tell when to stop.`
      : "Keep going. Answers still change decisions.";
  return h(
    "aside",
    { class: "card progress", "aria-label": "Progress" },
    h("h2", {}, `${inRound} of ${state.round} in this round`),
    h("progress", { max: state.round, value: inRound, "aria-label": "Answers in this round" }),
    h("p", { class: `advice ${state.can_stop ? "good" : "faint"}` }, advice),
    h(
      "dl",
      {},
      fact(`In ${about.answers}`, state.tally || "No answers yet"),
      fact("Matching", `about ${counted(state.matches, "pair")}`),
      fact("Still doubtful", `about ${counted(state.doubtful, "pair")}`),
      state.changed != null && fact("The last round changed", `about ${counted(state.changed, "decision")}`),
      state.last_build.map(([name, value]) => fact(`Last build: ${name.toLowerCase()}`, value)),
    ),
    h("p", { class: "note" }, "The index learns when you build it again with ", h("code", {}, `--pairs ${about.answers}`), "."),
  );
}
