// The version list with the gate's verdicts, and the rollback and promotion dialogs.

import { getJson, getPanelError, startPolling, postJson } from "./api.js";
import { confirmChange } from "./confirm.js";
import { createElement, findElement, isolateText, setNote, syncList } from "./dom.js";
import {
  formatCount,
  formatPartName,
  formatPercent,
  formatPlural,
  formatSource,
  formatTime,
} from "./format.js";
import { renderLoss } from "./losses.js";

const page = findElement("#versions-page");

startPolling(
  3,
  () => !page.hidden,
  loadVersions,
  (error) => setNote(findElement(".note", page), getPanelError(error)),
);

async function loadVersions() {
  const { serving, held, versions } = await getJson("v1/models");
  const getPosition = (version) => (version === serving ? "serving" : version < serving ? "older" : "newer");
  findElement(".empty", page).hidden = versions.length > 0;
  syncList(
    findElement("ol", page),
    versions,
    ({ version, created }) => `${version} ${created} ${getPosition(version)} ${held}`,
    (manifest) => renderVersionRow(manifest, getPosition(manifest.version), held),
  );
}

function renderVersionRow(manifest, position, held) {
  const verdicts = Object.entries(manifest.verdicts);
  const isRejected = verdicts.some(([, verdict]) => !verdict.passed);
  const actionLabel = position === "older" ? "Roll back to this" : "Serve this";
  return createElement(
    `li.${position}`,
    createElement(
      "div",
      createElement("strong", `Version ${manifest.version}`),
      createElement("time", formatTime(manifest.created)),
    ),
    createElement(
      "div.verdicts",
      verdicts.map(([part, verdict]) =>
        position === "serving" && !verdict.passed
          ? renderRetainedPart(part, verdict, manifest.parts[part])
          : renderVerdict(part, verdict),
      ),
      manifest.note && createElement("p", isolateText(manifest.note)),
      manifest.exclusions.map((exclusion) =>
        createElement("p.muted", "Leaves out ", renderExclusion(exclusion)),
      ),
      renderExampleCounts(manifest.learned),
    ),
    position === "serving"
      ? createElement("span.tag.serving", held ? "Serving, held" : "Serving")
      : !isRejected &&
          createElement(
            "button",
            { type: "button", onclick: () => confirmRollback(manifest.version, position) },
            actionLabel,
          ),
  );
}

/** A serving version with a failed verdict contains the part's previous snapshot, not the refused one. */
const renderRetainedPart = (part, { reason }, snapshot) =>
  createElement(
    "div",
    createElement(
      "p",
      createElement("span.tag", `Unchanged: ${formatPartName(part)}`),
      " The last model that passed",
      Number.isFinite(snapshot?.accuracy) && `, ${formatPercent(snapshot.accuracy)} right on the anchors`,
      ".",
    ),
    createElement("p.muted", "A newer candidate is not in service: ", isolateText(reason)),
  );

function renderVerdict(part, { passed, reason, suspects, anchors, accuracy, forgetting, forgotten = [] }) {
  const metricsText =
    accuracy !== null &&
    `${formatPercent(accuracy)} right on ${formatPlural(anchors, "anchor")}, largest forgetting ${formatPercent(forgetting)}`;
  return createElement(
    "div",
    createElement(
      "p",
      createElement(
        passed ? "span.tag" : "span.tag.refused",
        `${passed ? "Passed" : "Refused"}: ${formatPartName(part)}`,
      ),
      " ",
      isolateText(reason),
    ),
    suspects.length > 0 &&
      createElement(
        "p",
        "Suspect: ",
        suspects.map((source) => createElement("span.chip", isolateText(source))),
      ),
    !passed &&
      createElement("p.muted", `The last model of ${formatPartName(part)} that passed stays in use.`),
    metricsText && createElement("p.muted", metricsText),
    !passed && forgotten.slice(0, 3).map((loss) => createElement("p.muted", "Lost ", renderLoss(loss))),
  );
}

function renderExclusion({ source, since, until }) {
  return [
    source === null ? "every source" : isolateText(source),
    since && ` from ${formatTime(since / 1000)}`,
    until && ` until ${formatTime(until / 1000)}`,
  ];
}

function renderExampleCounts(countsBySource) {
  const sources = Object.entries(countsBySource).sort(([, a], [, b]) => b - a);
  const total = sources.reduce((sum, [, exampleCount]) => sum + exampleCount, 0);
  return (
    total > 0 &&
    createElement(
      "details",
      createElement(
        "summary",
        `${formatPlural(total, "example")} from ${formatPlural(sources.length, "source")}`,
      ),
      createElement(
        "p",
        sources.map(([source, exampleCount]) =>
          createElement("span.chip", isolateText(formatSource(source)), ` ${formatCount(exampleCount)}`),
        ),
      ),
    )
  );
}

function confirmRollback(version, position) {
  const confirmLabel = position === "older" ? "Roll back" : "Serve";
  confirmChange(
    `${confirmLabel}${position === "older" ? " to" : ""} version ${version}?`,
    "Every worker will answer with it until you resume. Reviewers' corrections still hold, and the catalog's dishes are answered again.",
    confirmLabel,
    () => postJson("v1/models/rollback", { version }),
  );
}

findElement("#resume").addEventListener("click", () =>
  confirmChange(
    "Resume serving new versions?",
    "The newest model that passed the gate will serve, and so will each later one that passes.",
    "Resume",
    () => postJson("v1/models/promote", {}),
  ),
);
