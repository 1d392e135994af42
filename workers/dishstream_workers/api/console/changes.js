// The list of drift alarms and gate refusals.

import { createElement, findElement, isolateText, syncList } from "./dom.js";
import { formatPartName, formatTime } from "./format.js";

const SIGNAL_NAMES = {
  error: "errors",
  unknown_words: "new words",
  confidence: "confidence",
  classes: "mix of answers",
  embeddings: "photos",
};

export const formatSignal = (signal) => SIGNAL_NAMES[signal] ?? signal;

export function renderChanges(alarms, refusals) {
  // A refusal repeats at each snapshot with other figures, so the latest represents its repeats.
  const refusalGroups = Map.groupBy(refusals, ({ part, reason, quarantines }) =>
    JSON.stringify([part, reason.replaceAll(/[\d.,]+/g, ""), quarantines]),
  );
  const refusalChanges = [...refusalGroups.values()].map((group) => {
    const { time, part, reason, quarantines } = group.at(-1);
    return {
      time,
      kind: "refused",
      title: `${quarantines.length ? "Quarantined" : "Gate refused"}: ${formatPartName(part)}`,
      summary: reason,
      notes: [
        group.length > 1 &&
          createElement("span.muted", ` ${group.length} times since ${formatTime(group[0].time)}.`),
        quarantines.map((id) => [" · ", createElement("a", { href: "#sources" }, `Quarantine ${id}`)]),
      ],
    };
  });
  const driftChanges = alarms.map(({ time, signal, summary, source, words }) => {
    const omitMentioned = (names) => names.filter((name) => name && !summary.includes(name));
    return {
      time,
      kind: "drift",
      title: `Drift: ${formatSignal(signal)}`,
      summary,
      notes: [
        omitMentioned([source]).map((name) => [
          " ",
          createElement("span.chip", "source: ", isolateText(name)),
        ]),
        omitMentioned(words).map((word) => [" ", createElement("mark", isolateText(word))]),
      ],
    };
  });
  const changes = [...driftChanges, ...refusalChanges].sort((a, b) => b.time - a.time);
  findElement("#alarms .empty").hidden = changes.length > 0;
  syncList(findElement("#alarms ol"), changes, ({ time, summary }) => `${time} ${summary}`, renderChangeRow);
}

const renderChangeRow = ({ time, kind, title, summary, notes }) =>
  createElement(
    "li",
    createElement("span", createElement(`span.tag.${kind}`, title)),
    createElement("p", isolateText(summary), notes),
    createElement("time", formatTime(time)),
  );
