// What was saved, and the list of conversations.

import { ask, link } from "./api.js";
import { savingsChart } from "./charts.js";
import { html } from "./dom.js";
import { moment, percent, savedIn, unitsIn, whole } from "./format.js";
import * as parts from "./parts.js";

const PERIODS = [
  ["1", "24 hours"],
  ["7", "7 days"],
  ["30", "30 days"],
  ["", "All time"],
];

export async function overview({ days = "", page = 0, unit: wanted }) {
  const data = await ask("overview", { days, page, utc_offset: -60 * new Date().getTimezoneOffset() });
  if (!data.timeline && !days) return welcome();
  const unit = parts.unitFor(data.totals, wanted);
  const controls = [parts.unitChoices(data.totals, unit), parts.choices("Period", "days", days, PERIODS)];
  const head = html("div", { class: "page-head" }, parts.heading("Savings"), controls);
  if (!data.timeline) return [head, parts.nothing("No request went through the gateway in this period.")];
  return [
    head,
    parts.figures(data.totals, unit),
    parts.caveats(data),
    html(
      "div",
      { class: "split" },
      parts.card(["Saved over time", parts.estimate()], parts.note("Running total"), savingsChart(data.timeline, unit)),
      parts.savingsByCause(data.savings, unit),
    ),
    parts.card(
      "Conversations",
      parts.pager(Number(page), data.more, ["Older", "Newer"]),
      conversations(data.conversations),
    ),
  ];
}

export const titleOf = (record) => record.title || `Conversation ${record.conversation}`;

function conversations(records) {
  if (!records.length)
    return parts.nothing("None here. Requests that went upstream untouched belong to no conversation.");
  const inEachUnit = (cell) => (record) => unitsIn(record).map((unit) => html("div", {}, cell(record, unit)));
  const saved = (record, unit) => parts.toned(savedIn(record, unit), unit.text(savedIn(record, unit)));
  const share = (record, unit) => percent(savedIn(record, unit) / record.estimated_direct[unit.key] || 0);
  const named = (record) => [
    html(
      "a",
      { href: link({ view: "conversation", id: record.conversation }), dir: "auto", "data-key": record.conversation },
      titleOf(record),
    ),
    html("small", {}, [record.model, record.mode, record.tenant].filter(Boolean).join(" · ")),
  ];
  const columns = [
    ["Conversation", named, "wide clipped"],
    ["Last request", (record) => moment(record.last)],
    ["Requests", (record) => whole(record.requests), "number"],
    ["Spent", inEachUnit((record, unit) => unit.text(record.spent[unit.key])), "number"],
    [["Saved", parts.estimate()], inEachUnit(saved), "number"],
    ["Share", inEachUnit(share), "number"],
  ];
  return parts.table("Conversations", columns, records);
}

function welcome() {
  const way = (title, words, command) => parts.card(title, null, html("p", {}, words), html("pre", {}, command));
  return html(
    "div",
    { class: "welcome" },
    parts.heading("No requests yet"),
    parts.note("The gateway is running. Send an agent through it, and this page fills in by itself."),
    way("Route an agent", "Works for codex, claude-code and openclaw.", "trimtab install codex"),
    way(
      "Point your own code at it",
      "Your API key stays as it is.",
      `export OPENAI_BASE_URL=${location.origin}/v1\nexport ANTHROPIC_BASE_URL=${location.origin}`,
    ),
    way(
      "Or see it work first",
      "Estimates the saving on a generated conversation, with no key.",
      "trimtab replay --sample",
    ),
  );
}
