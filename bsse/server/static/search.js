// Search: by typed values or by a stored row, with why two rows are near.

import { ask, attempt } from "./client.js";
import {
  announce, cell, counted, fill, h, heading, percent, probability, rounded, rowHeader, table, tableRow,
} from "./dom.js";

const OPEN_FIELDS = 12; // More would push the results off the screen, so they are folded away.
const SHOWN_COLUMNS = 10; // "Why" has every column.
const SHOWN_CHARACTERS = 200; // So many tell one result from another.
const LONG_FRACTION = /^-?\d{1,5}\.\d{7,}$/; // Nobody wrote such a number by hand.
const MOST_MATCHES = 100; // The probabilities of typed values come from so many matches at most.

export function search(view, about) {
  const id = h("input", { autocomplete: "off" });
  const fields = about.columns.map((column, place) => field(column, place, () => (id.value = "")));
  const where = h("input", { placeholder: exampleFilter(about), autocomplete: "off" });
  const k = h("input", { type: "number", min: 1, max: 1000, value: 10, required: true });
  const sliders = about.aspects.length > 1 ? about.aspects.map((name) => slider(name, again)) : [];
  const results = h("section", { "aria-label": "Results" });
  let latest = 0;

  async function run() {
    const turn = ++latest;
    const query = id.value.trim() || typedRow(fields);
    const options = { k: Number(k.value), where: where.value.trim() || undefined };
    const weights = sliders.filter((one) => one.weight()).map((one) => [one.name, one.weight()]);
    if (sliders.length && !weights.some(([, weight]) => weight > 0)) throw new Error("Move a slider above 0.");
    if (sliders.length) options.by = Object.fromEntries(weights);
    const found = await find(about, query, options);
    if (turn !== latest) return;
    const heaviest = weights.toSorted((a, b) => b[1] - a[1])[0]?.[0];
    fill(results, resultsCard(about, query, found, heaviest, pick));
    announce(`${counted(found.rows.length, "row")} found`);
  }

  function again() {
    if (latest) attempt(run);
  }

  async function pick(chosen) {
    id.value = chosen ?? (await ask("page/rows", {})).rows[0].id;
    for (const one of fields) one.input.value = "";
    await run();
  }

  const grid = (some) => h("div", { class: "fields" }, some.map((one) => one.element));
  const folded = fields.slice(OPEN_FIELDS);
  fill(
    view,
    heading("Search", "Type what you know, or start from a stored row."),
    h(
      "form",
      { class: "card", onsubmit: (event) => (event.preventDefault(), attempt(run)) },
      grid(fields.slice(0, OPEN_FIELDS)),
      folded.length > 0 &&
        h("details", {}, h("summary", {}, counted(folded.length, "more column")), grid(folded)),
      sliders.length > 0 &&
        h("fieldset", {}, h("legend", {}, "How much each aspect counts"), grid(sliders)),
      h(
        "div",
        { class: "controls" },
        h("label", {}, "Or a stored row's id", id),
        about.filters.length > 0 && h("label", { class: "grow" }, "Only rows where", where),
        h("label", { class: "narrow" }, "Results", k),
        h(
          "div",
          { class: "buttons" },
          h("button", { type: "button", onclick: () => attempt(pick) }, "Any row"),
          h("button", { class: "primary" }, "Search"),
        ),
      ),
    ),
    results,
  );
}

function field(column, place, oninput) {
  const hints = { date: "YYYY-MM-DD", list: `${column.length} numbers`, boolean: "true or false" };
  const list = column.categories.length ? `categories-${place}` : null;
  const input = h("input", { oninput, list, placeholder: hints[column.kind], autocomplete: "off" });
  const choices = list && h("datalist", { id: list }, column.categories.map((value) => h("option", { value })));
  return { column, input, element: h("div", {}, h("label", {}, column.name, input), choices) };
}

function slider(name, onchange) {
  const shown = h("span", { class: "weight", "aria-hidden": "true" }, "1");
  const oninput = () => (shown.textContent = input.value);
  const input = h("input", { type: "range", min: -1, max: 3, step: 0.25, value: 1, oninput, onchange });
  const element = h("label", {}, h("span", {}, name, shown), input);
  return { name, element, weight: () => Number(input.value) };
}

function exampleFilter(about) {
  const name = about.filters[0] ?? "";
  return `${/^\w+$/.test(name) ? name : `"${name}"`} IS NOT NULL`;
}

function typedRow(fields) {
  if (fields.every(({ input }) => !input.value.trim())) {
    throw new Error("Type a value or an id, or choose Any row.");
  }
  const cells = fields.map(({ column, input }) => {
    const text = input.value.trim();
    if (!text || column.kind !== "list") return [column.name, text || null];
    const numbers = text.split(/[\s,;[\]]+/).filter(Boolean).map(Number);
    if (numbers.some(Number.isNaN)) throw new Error(`${column.name} takes only numbers.`);
    return [column.name, numbers];
  });
  return Object.fromEntries(cells);
}

/** The nearest rows, with their cells and, if there is a matcher, their probabilities. */
async function find(about, query, options) {
  const isStored = typeof query === "string";
  const { rows, warnings = [] } = await ask("search", {
    ...(isStored ? { id: query } : { queries: [query] }),
    ...options,
  });
  const ids = rows.map((row) => String(row.id));
  const asked = isStored ? [query, ...ids] : ids;
  const [stored, scored] = await Promise.all([
    asked.length ? ask("page/rows", { ids: asked }) : { rows: [] },
    score(about, query, ids),
  ]);
  const cells = new Map(stored.rows.map((row) => [row.id, new Map(row.cells)]));
  const chances = new Map(scored.rows.map((row) => [String(row.right_id ?? row.id), row.probability]));
  return {
    warnings: isStored ? warnings : [...warnings, ...guessedCells(about, query)],
    names: stored.rows[0]?.cells.map(([name]) => name).slice(0, SHOWN_COLUMNS) ?? [],
    asked: isStored ? cells.get(query) : new Map(Object.entries(query)),
    rows: rows.map((row, n) => ({ ...row, id: ids[n], cells: cells.get(ids[n]), chance: chances.get(ids[n]) })),
  };
}

/** Outside records, an empty number is not left out of the distance. */
function guessedCells(about, query) {
  if (about.has_matcher) return [];
  return about.columns
    .filter(({ name, kind }) => ["number", "date"].includes(kind) && query[name] === null)
    .map(({ name }) => `${name} is empty, and so counts as its median.`);
}

function score(about, query, ids) {
  if (!about.has_matcher || !ids.length) return { rows: [] };
  if (typeof query !== "string") {
    return ask("match", { queries: [query], k: Math.min(2 * ids.length, MOST_MATCHES), threshold: 0 });
  }
  // With a linked table, `judge` would take the left id for one of that table's.
  return about.has_link ? { rows: [] } : ask("judge", { left: ids.map(() => query), right: ids });
}

function resultsCard(about, query, { rows, names, asked, warnings }, aspect, pick) {
  if (!rows.length) return h("p", { class: "card" }, "No row passes the filter.");
  const measures = Object.keys(rows[0]).filter((key) => key.startsWith("distance"));
  const titles = measures.map((key) => key.replace("distance_", "by ").replace(/^distance$/, "Distance"));
  const header = ["id", ...(about.has_matcher ? ["Match"] : []), ...titles, ...names, ""];
  const values = (cells) => names.map((name) => cell(name, shortened(cells?.get(name))));

  const lines = rows.map((row) => {
    let opened = null;
    async function toggleWhy(button) {
      if (opened) opened = opened.remove();
      else {
        const answer = await ask("explain", { left: query, right: row.id, by: aspect });
        opened ??= tableRow({ class: "opened" }, cell(null, why(answer, row.id, aspect), { colspan: header.length }));
        line.after(opened);
      }
      button.ariaExpanded = String(Boolean(opened));
    }
    const action = (text, label, work, more) =>
      h("button", { class: "small", "aria-label": label, onclick: (e) => attempt(() => work(e.target)), ...more }, text);
    const line = tableRow(
      {},
      rowHeader(row.id),
      about.has_matcher && cell("Match", probability(row.chance)),
      measures.map((key, n) => cell(titles[n], rounded(row[key]), { class: "figure" })),
      values(row.cells),
      cell(
        null,
        [
          about.has_values && action("Why", `Why ${row.id} is near`, toggleWhy, { "aria-expanded": "false" }),
          action("Similar", `Similar to ${row.id}`, () => pick(row.id)),
        ],
        { class: "actions" },
      ),
    );
    return line;
  });
  const first = tableRow(
    { class: "chosen" },
    rowHeader(typeof query === "string" ? query : "Query"),
    cell(null, "", { colspan: header.length - names.length - 2 }),
    values(asked),
    cell(null, ""),
  );
  return h(
    "div",
    { class: "card" },
    h("h2", { tabindex: -1 }, rows.length === 1 ? "The nearest row" : `The ${rows.length} nearest rows`),
    table("The nearest rows", header, [first, lines]),
    warnings.map((warning) => h("p", { class: "note" }, warning)),
  );
}

function shortened(value) {
  const text = String(value ?? "");
  if (LONG_FRACTION.test(text)) return `${Number(Number(text).toPrecision(6))}`;
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
}

/** Both rows by column, with a bar for what each adds. */
function why(answer, id, aspect) {
  const isOdds = answer.unit === "log odds";
  const largest = Math.max(...answer.rows.map((row) => Math.abs(row.adds ?? 0))) || 1;
  const lines = answer.rows.map(({ column, left, right, adds }) => {
    const bar = h("i", { class: (adds ?? -1) < 0 ? "against" : "" });
    bar.style.width = `${(isOdds ? 50 : 100) * (adds == null ? 1 : Math.abs(adds) / largest)}%`;
    const figure = adds == null ? "never" : `${isOdds && adds > 0 ? "+" : ""}${adds.toFixed(2)}`;
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, column),
      h("td", {}, shortened(left)),
      h("td", {}, shortened(right)),
      h("td", {}, h("div", { class: "adds" }, h("span", { class: isOdds ? "signed" : "" }, bar), figure)),
    );
  });
  const lead = isOdds
    ? `They match with a probability of ${percent(answer.probability)}. Bars to the right speak for it.`
    : `Their distance is ${rounded(answer.distance)}. Long bars part them most.`;
  const names = ["Column", "Query", id, `Adds, in ${answer.unit}`];
  return h(
    "div",
    { class: "why" },
    h("p", {}, aspect && `By ${aspect}, which counts most: `, lead),
    h("table", {}, h("thead", {}, h("tr", {}, names.map((name) => h("th", { scope: "col" }, name)))), h("tbody", {}, lines)),
  );
}
