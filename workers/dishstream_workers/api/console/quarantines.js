// Quarantined examples, with samples, and the banner that announces a pending quarantine.

import { getJson, getPanelError, postJson, startPolling } from "./api.js";
import { confirmChange } from "./confirm.js";
import {
  createElement,
  findElement,
  isolateText,
  renderButton,
  renderTable,
  setNote,
  syncList,
} from "./dom.js";
import { formatCount, formatName, formatPlural, formatSource, formatTime, formatValue } from "./format.js";

const MAX_LISTED_SOURCES = 8;
const STATUS_TAGS = {
  pending: ["span.tag.unsure", "Awaiting a decision"],
  accepted: ["span.tag.serving", "Accepted"],
  discarded: ["span.tag", "Discarded"],
};
const BANNER_PAGES = [findElement("#live-page"), findElement("#versions-page")];
const card = findElement("#quarantines");

startPolling(
  5,
  () => true,
  loadQuarantines,
  (error) => setNote(findElement(".note", card), getPanelError(error)),
);

async function loadQuarantines() {
  const { quarantines } = await getJson("v1/quarantines");
  const pending = quarantines.filter(({ status }) => status === "pending");
  const exampleCount = pending.reduce((sum, { example_count }) => sum + example_count, 0);
  const banner = findElement("#quarantine-banner");
  banner.hidden = exampleCount === 0 || BANNER_PAGES.every((page) => page.hidden);
  findElement("strong", banner).textContent = `${formatPlural(exampleCount, "label")} quarantined.`;
  Object.assign(findElement("#quarantine-count"), {
    hidden: pending.length === 0,
    textContent: pending.length,
  });
  findElement(".empty", card).hidden = quarantines.length > 0;
  syncList(
    findElement("ol", card),
    [...new Set([...pending, ...quarantines])],
    (quarantine) => JSON.stringify(quarantine),
    renderQuarantine,
  );
}

function renderQuarantine(quarantine) {
  const { status, created, reason, is_open, example_count, sources, samples } = quarantine;
  const sourceCounts = Object.entries(sources).sort(([, a], [, b]) => b - a);
  const omittedCount = sourceCounts.length - MAX_LISTED_SOURCES;
  return createElement(
    "li",
    createElement(
      "div.card-head",
      createElement(
        "p",
        createElement("strong", `Quarantine ${quarantine.id}: ${formatPlural(example_count, "label")} `),
        createElement(...STATUS_TAGS[status]),
        " ",
        createElement("time", formatTime(created)),
      ),
      createElement(
        "div.actions",
        status !== "accepted" && renderButton("button", () => confirmAcceptance(quarantine), "Accept"),
        status !== "discarded" && renderButton("button", () => confirmDiscard(quarantine), "Discard"),
      ),
    ),
    createElement("p", isolateText(reason)),
    createElement(
      "p",
      sourceCounts
        .slice(0, MAX_LISTED_SOURCES)
        .map(([source, count]) =>
          createElement("span.chip", isolateText(formatSource(source)), ` ${formatCount(count)}`),
        ),
      omittedCount > 0 && createElement("span.muted", `and ${formatPlural(omittedCount, "more source")}`),
    ),
    is_open &&
      status !== "accepted" &&
      createElement("p.muted", "The feed has not recovered, so its new labels are quarantined too."),
    samples.length > 0 &&
      createElement(
        "details",
        { open: status === "pending" },
        createElement("summary", formatPlural(samples.length, "sample")),
        renderTable(
          ["Dish", "Source", "Label", "The feed says", "Expected"],
          samples.map(({ name, source, label, given, expected }) =>
            [name, formatSource(source), formatName(label), formatValue(given), formatValue(expected)].map(
              isolateText,
            ),
          ),
        ),
      ),
  );
}

const confirmAcceptance = ({ id, example_count }) =>
  confirmChange(
    `Accept ${formatPlural(example_count, "label")}?`,
    "The model learns them and serves the result, although the gate refused it. Accept only if the feed is right.",
    "Accept",
    () => postJson(`v1/quarantines/${id}/accept`),
  );

const confirmDiscard = ({ id, example_count }) =>
  confirmChange(
    `Discard ${formatPlural(example_count, "label")}?`,
    "The model does not learn them. They stay in the log, so you can accept them later.",
    "Discard",
    () => postJson(`v1/quarantines/${id}/discard`),
  );
