// A dish's history, newest first: what changed, when, and through whom or which version.

import { getRecordTexts } from "./dish-record.js";
import { createElement, isolateText } from "./dom.js";
import { formatName, formatTime, formatValue } from "./format.js";
import { ALLERGENS, describeLabels } from "./labels.js";

const CAUSE_TITLES = {
  record: "The publisher changed the record",
  delisting: "The publisher delisted the dish",
  correction: "Corrected",
  withdrawal: "Correction withdrawn",
  model: "Answered again, after a new model or a reviewed term",
  photo: "The photo was examined",
};

export function renderHistory(history) {
  let previousTexts = null;
  const rows = history.map((event) => {
    const { record } = event;
    const texts = record && {
      Name: record.item_name,
      Source: record.source,
      Photo: record.image,
      ...getRecordTexts(record),
    };
    const row = renderEvent(event, texts && previousTexts && renderRecordChanges(previousTexts, texts));
    previousTexts = texts ?? previousTexts;
    return row;
  });
  return rows.reverse();
}

function renderEvent({ at, cause, version, reviewer, reason, labels, record, changes }, recordChanges) {
  const isFirstRecord = record && !recordChanges;
  const isByReviewer = cause === "correction" || cause === "withdrawal";
  return createElement(
    `li.${cause}`,
    createElement(
      "p",
      createElement("strong", isFirstRecord ? "First listed" : (CAUSE_TITLES[cause] ?? cause)),
      isByReviewer && [" by ", isolateText(reviewer || "an unnamed reviewer")],
      isFirstRecord && [" as ", createElement("q", isolateText(record.item_name))],
      " ",
      createElement("time", formatTime(at / 1000), Number.isInteger(version) && ` · version ${version}`),
    ),
    labels && createElement("p", isolateText(describeLabels(labels))),
    reason && createElement("p.muted", createElement("q", isolateText(reason))),
    recordChanges,
    renderValueChanges(changes, isFirstRecord),
  );
}

/** Lists the labels with the same change together, as in "egg, soy: no → not sure". */
function renderValueChanges(changes, isFirstRecord) {
  const describeValue = (name, value) =>
    ALLERGENS.includes(name) && value !== null ? (value ? "contains" : "free") : formatValue(value);
  const namesByChange = Map.groupBy(Object.keys(changes), (name) =>
    (isFirstRecord ? [changes[name].after] : [changes[name].before, changes[name].after])
      .map((value) => describeValue(name, value))
      .join(" → "),
  );
  return [...namesByChange].map(([change, names]) =>
    createElement(
      "p.small",
      isolateText(names.map(formatName).join(", ")),
      ": ",
      createElement("strong", isolateText(change)),
    ),
  );
}

const renderRecordChanges = (before, after) =>
  Object.keys({ ...before, ...after })
    .filter((title) => (before[title] || "") !== (after[title] || ""))
    .map((title) =>
      createElement(
        "p",
        createElement("span.muted", `${title}: `),
        before[title] && [createElement("del", isolateText(before[title])), " "],
        after[title] && createElement("ins", isolateText(after[title])),
      ),
    );
