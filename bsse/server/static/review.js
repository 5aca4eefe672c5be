// Review: the most doubtful clusters, each with its rows, its merged record and near outsiders.

import { ask, oneAtATime } from "./client.js";
import {
  announce, cell, counted, fill, h, heading, keyButton, probability, rowHeader, showTop, table, tableRow, waiting,
} from "./dom.js";

const DONE = { confirm: "Confirmed", "take out": "Taken out", join: "Joined", undo: "Taken back" };

export async function review(view, about) {
  const body = h("div", { class: "stack" });
  const turn = oneAtATime(body);
  fill(view, heading("Review clusters", "The most doubtful come first."), body);

  async function send(request) {
    const state = await ask("page/review", request);
    const act = (next) => () => turn(() => send(next));
    const undo = keyButton("Undo", "u", { onclick: act({ action: "undo" }), disabled: !state.can_undo });
    fill(
      body,
      state.cluster
        ? clusterCard(state, about, act, undo)
        : h("section", { class: "card" }, h("p", { tabindex: -1 }, "Every cluster has been reviewed."), undo),
      state.queue.length > 0 && queueCard(state, act),
    );
    if (["show", "confirm"].includes(request.action)) showTop(body);
    const shown = state.cluster ? `A cluster of ${counted(state.cluster.size, "row")}.` : "";
    announce(`${DONE[request.action] ?? "Shown"}. ${shown}`);
  }

  fill(body, waiting("Clustering the rows…"));
  await send({ action: "show" });
}

const placeInQueue = ({ queue, cluster }) =>
  queue.findIndex((entry) => cluster.rows.some((row) => row.id === entry.id));

function clusterCard(state, about, act, undo) {
  const { rows, outsiders, size } = state.cluster;
  const merged = new Map(state.cluster.merged);
  const names = rows[0].cells.map(([name]) => name);
  const header = ["id", "Match", ...names, ""];
  const ids = (some) => some.map((row) => row.id);
  const id = rows[0].id;

  const caption = (text) =>
    tableRow({ class: "caption" }, h("th", { colspan: header.length, scope: "rowgroup" }, text));
  const line = (row, chance, button) =>
    tableRow(
      {},
      rowHeader(row.id),
      cell("Match", chance),
      row.cells.map(([name, text]) => {
        const isOdd = differ(text, merged.get(name)) && !row.overlooked.includes(name);
        return cell(name, isOdd ? h("mark", {}, text) : text);
      }),
      cell(null, state.can_decide && button, { class: "actions" }),
    );
  const small = (text, label, request) =>
    h("button", { class: "small", "aria-label": label, onclick: act(request) }, text);

  const members = rows.map((row) =>
    line(
      row,
      size > 1 && probability(row.probability),
      size > 1 && small("Take out", `Take out ${row.id}`, { action: "take out", id: row.id }),
    ),
  );
  const others = outsiders.map((row) => {
    const text = row.size > 1 ? `Join ${row.size} rows` : "Join";
    const chance = row.kept_apart ? h("span", { class: "chip poor" }, "apart") : probability(row.probability);
    return line(row, chance, small(text, `${text}: ${row.id}`, { action: "join", id, rows: [row.id] }));
  });
  const record = tableRow(
    { class: "chosen" },
    rowHeader("Merged"),
    cell(null, ""),
    names.map((name) => cell(name, merged.get(name))),
    cell(null, ""),
  );

  const place = placeInQueue(state);
  const step = (text, key, entry) =>
    keyButton(text, key, { disabled: !entry, onclick: act({ action: "show", id: entry?.id }) });
  const next = state.queue[place + 1];
  const confirm = { action: "confirm", id, rows: ids(rows), outsiders: ids(outsiders), next: next?.id };
  return h(
    "section",
    { class: "card", "aria-label": "The cluster" },
    h("h2", { tabindex: -1 }, size > 1 ? `Are these ${size} rows one?` : "Is this row alone?"),
    table(
      "The cluster's rows",
      header,
      [size > 1 && record, members, size > rows.length && caption(`The ${rows.length} least sure are shown`)],
      [others.length > 0 && caption("Near outsiders"), others],
    ),
    h(
      "div",
      { class: "verdicts" },
      state.can_decide && keyButton("Confirm", "c", { class: "solid good", onclick: act(confirm) }),
      step("Previous", "k", state.queue[place - 1]),
      step("Skip", "j", next),
      state.can_decide && undo,
    ),
    h("p", { class: "note" }, footnote(state, about)),
  );
}

function footnote(state, about) {
  const code = (text) => h("code", {}, text);
  if (about.has_link) return "The answers of this index are about its linked table, so review only reads.";
  if (!state.can_decide) return ["The page only reads. To decide, start the server with ", code("--answers answers.csv"), "."];
  return [
    "Confirming keeps these rows together, and the outsiders out. Give ",
    code(`--pairs ${about.answers}`), " to ", code("dedupe"), " or ", code("resolve"), ". ",
    state.tally && `It holds ${state.tally}.`,
  ];
}

function queueCard(state, act) {
  const current = placeInQueue(state);
  const entries = state.queue.map((entry, place) =>
    h(
      "li",
      {},
      h(
        "button",
        { "aria-current": place === current && "true", onclick: act({ action: "show", id: entry.id }) },
        h("span", {}, h("b", {}, entry.title), h("small", {}, entry.size > 1 ? `${entry.size} rows` : "alone")),
        h("span", { class: "sure" }, probability(entry.probability), h("small", {}, "sure")),
      ),
    ),
  );
  return h(
    "aside",
    { class: "card", "aria-label": "Clusters to review" },
    h("h2", {}, `${counted(state.waiting, "cluster")} not yet reviewed`),
    h("ol", { class: "queue" }, entries),
  );
}

/** Case, accents and punctuation make no difference to a match, so they are not marked. */
function differ(text, other) {
  return text && other && text.localeCompare(other, "en", { sensitivity: "base", ignorePunctuation: true }) !== 0;
}
