// The Sources page: each source's null rate, its causes, and the audited precision of its claims.

import { appendQuery, getJson, getPanelError, startPolling } from "./api.js";
import {
  createElement,
  findElement,
  isolateText,
  renderIfChanged,
  renderTable,
  setChildren,
  setNote,
} from "./dom.js";
import { formatCount, formatName, formatPercent, formatProbability, formatSource } from "./format.js";
import { BUILT_IN_LABELS } from "./labels.js";
import { describeWithheldReason } from "./withheld.js";

const MAX_ROWS = 200;
const MAX_REASONS = 2;
const page = findElement("#sources-page");
const card = findElement("#sources");
const labelSelect = findElement("#sources-label");
const nameInput = findElement("#sources-name");

setChildren(
  labelSelect,
  BUILT_IN_LABELS.map((value) =>
    createElement("option", { value }, value === "type" ? "veg or non-veg" : formatName(value)),
  ),
);
const refreshSources = startPolling(
  5,
  () => !page.hidden,
  loadSources,
  (error) => setNote(findElement(".note", card), getPanelError(error)),
);
for (const control of [labelSelect, nameInput]) control.addEventListener("input", refreshSources);

async function loadSources() {
  const { target_precision, sources } = await getJson("v1/sources");
  findElement("#sources-target").textContent = ` The target is ${formatPercent(target_precision)}.`;
  const searchText = nameInput.value.trim().toLowerCase();
  const matches = sources.filter(({ source }) => formatSource(source).toLowerCase().includes(searchText));
  setNote(findElement(".empty", card), matches.length ? null : "No source has sent dishes, or none matches.");
  renderIfChanged(findElement(".table", card), [labelSelect.value, matches], ([label]) => [
    matches.length > 0 &&
      renderTable(
        ["Source", "Recent dishes", "Labels learned", "Not sure", "Why", "Precision of claims"],
        matches.slice(0, MAX_ROWS).map((source) => renderCells(source, label)),
      ),
    matches.length > MAX_ROWS &&
      createElement(
        "p.muted",
        `The ${MAX_ROWS} largest of ${formatCount(matches.length)} sources. Search for another.`,
      ),
  ]);
}

function renderCells({ source, dishes, learned, quarantined, labels }, label) {
  const { null_rate = null, withheld = {}, audit = null } = labels[label] ?? {};
  const renderLink = (parameters, ...content) =>
    source
      ? createElement("a", { href: appendQuery("#dishes", { source, ...parameters }) }, content)
      : content;
  const refutedLabels = Object.keys(labels).filter((name) => labels[name].audit?.refuted);
  return [
    [
      createElement("strong", renderLink({}, isolateText(formatSource(source)))),
      refutedLabels.map((name) => [
        " ",
        createElement("span.tag.refused", `${formatName(name)} below target`),
      ]),
    ],
    formatCount(dishes),
    [
      formatCount(learned),
      quarantined > 0 && [" ", createElement("span.tag.unsure", `${formatCount(quarantined)} quarantined`)],
    ],
    null_rate === null
      ? "–"
      : createElement(
          "span.rate",
          createElement("meter", { value: null_rate, ariaHidden: "true" }),
          renderLink({ label: `${label}:null` }, formatPercent(null_rate)),
        ),
    renderReasons(withheld),
    audit?.answers ? renderAudit(audit) : createElement("span.muted", "No spot check answered yet"),
  ];
}

function renderReasons(countsByReason) {
  const counts = Object.entries(countsByReason).sort(([, a], [, b]) => b - a);
  const otherCount = counts.slice(MAX_REASONS).reduce((sum, [, count]) => sum + count, 0);
  const rows = counts.slice(0, MAX_REASONS).map(([reason, count]) => [describeWithheldReason(reason), count]);
  if (otherCount) rows.push(["Other reasons", otherCount]);
  return rows.length
    ? rows.map(([text, count]) =>
        createElement("p.small", text, createElement("span.muted", ` · ${formatCount(count)}`)),
      )
    : "–";
}

const renderAudit = ({ answers, correct, precision, low, high, min_probability }) => [
  createElement("strong", formatPercent(precision)),
  createElement("span.muted", ` (${formatPercent(low)} to ${formatPercent(high)})`),
  createElement("p.small.muted", `${formatCount(correct)} of ${formatCount(answers)} spot checks were right`),
  min_probability !== null &&
    createElement(
      "p.small.null-value",
      min_probability >= 1
        ? "Its claims are withheld"
        : `Its claims now require more than ${formatProbability(min_probability)}`,
    ),
];
