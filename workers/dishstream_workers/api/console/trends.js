// Accuracy, drift and forgetting over time.

import { getJson, getPanelError, startPolling } from "./api.js";
import { formatSignal, renderChanges } from "./changes.js";
import { Chart, MIN_IDLE_SECONDS } from "./chart.js";
import { createElement, findElement, isolateText, setChildren, setNote } from "./dom.js";
import { formatDuration, formatName, formatPartName, formatPercent, formatSource } from "./format.js";
import { BUILT_IN_LABELS } from "./labels.js";
import { renderLoss } from "./losses.js";

const MAX_SERIES = 6;
const PREQUENTIAL_DESCRIPTION =
  "The learner's accuracy on labelled records, each predicted before it is learned";
// `fields` pairs a field of a point with the function that names its series.
const ACCURACY_MODES = {
  label: { fields: [["accuracy", formatName]], description: PREQUENTIAL_DESCRIPTION, noun: "labels" },
  source: {
    fields: [["source_accuracy", formatSource]],
    description: PREQUENTIAL_DESCRIPTION,
    noun: "sources",
  },
  anchors: {
    fields: [
      ["serving_accuracy", (part) => `serving, ${formatPartName(part)}`],
      ["anchor_accuracy", (part) => `candidate, ${formatPartName(part)}`],
    ],
    description: "Accuracy on past labels that are set aside for the gate",
    noun: "series",
  },
};

const page = findElement("#live-page");
const accuracyModeSelect = findElement("#accuracy-by");
const timeRangeSelect = findElement("#time-range");
const allSeriesCheckbox = findElement("#all-series");
const accuracyChart = new Chart(findElement("#accuracy"), {
  format: formatPercent,
  range: (min) => [Math.min(0.9, Math.floor(min * 10) / 10), 1],
});
const driftChart = new Chart(findElement("#drift"), {
  format: (score) => score.toFixed(1),
  range: (_, max) => [0, Math.max(1.2, max)],
  threshold: 1,
});
const forgettingChart = new Chart(findElement("#forgetting"), {
  format: formatPercent,
  range: (_, max) => [0, Math.max(0.1, max * 1.1)],
});

const refreshTrends = startPolling(
  3,
  () => !page.hidden,
  loadTrends,
  (error) => setNote(findElement("#trends-error"), getPanelError(error)),
);
for (const control of [accuracyModeSelect, timeRangeSelect, allSeriesCheckbox])
  control.addEventListener("change", refreshTrends);

async function loadTrends() {
  const [history, models] = await Promise.all(["v1/history", "v1/models"].map(getJson));
  if (page.hidden) return;
  const { now, points, drift, alarms, refusals } = history;
  const rangeSeconds = Number(timeRangeSelect.value);
  const times = [points, drift, alarms, refusals].flat().map(({ time }) => time);
  // "All data" ends at the last entry, so that idle time does not compress it. The idle notes still appear.
  const [from, end] = Number.isFinite(rangeSeconds)
    ? [now - rangeSeconds, now]
    : [Math.min(...times, Math.max(...times) - 10), Math.max(...times)];
  const view = {
    from,
    to: end + (end - from) / 50,
    versions: points.map(({ time, version, refused }) => ({ time, version, isRejected: refused.length > 0 })),
    alarms,
    refusals,
  };
  renderAccuracy(points, view);
  driftChart.setData(extractSeries(drift, "scores", formatSignal), view);
  forgettingChart.setData(extractSeries(points, "forgetting", formatPartName), view);
  const latestPoint = points.at(-1);
  const rejectedParts = latestPoint?.refused.map(formatPartName).join(" and ");
  setNote(
    findElement("#gate-warning"),
    rejectedParts &&
      `The gate refused the latest model of ${rejectedParts}, so the last one that passed still answers.`,
  );
  renderIdleTime(findElement("#accuracy .idle"), "Nothing learned", now, points);
  renderIdleTime(findElement("#drift .idle"), "No new score", now, drift);
  renderModelAccuracy(
    models.versions.find(({ version }) => version === models.serving),
    latestPoint,
  );
  renderMaxForgetting(latestPoint);
  renderChanges(alarms, refusals);
}

function renderAccuracy(points, view) {
  const { fields, description, noun } = ACCURACY_MODES[accuracyModeSelect.value];
  const series = new Map(fields.flatMap((pair) => [...extractSeries(points, ...pair)]));
  // A series that the latest point lacks has ended, as a source does when it is removed by a rebuild.
  for (const pairs of series.values()) {
    const [lastTime] = pairs.at(-1);
    if (lastTime < points.at(-1).time) pairs.push([lastTime + 0.001, null]);
  }
  const showsAll = allSeriesCheckbox.checked;
  accuracyChart.setData(
    showsAll ? series : selectTopSeries(series, accuracyModeSelect.value === "label"),
    view,
  );
  findElement("#accuracy-description").textContent = description;
  allSeriesCheckbox.parentElement.hidden = series.size <= MAX_SERIES;
  allSeriesCheckbox.nextElementSibling.textContent =
    `Show all ${series.size} ${noun}` +
    (showsAll ? "" : `; ${series.size - MAX_SERIES} more accurate ones are hidden`);
}

function extractSeries(points, field, formatKey) {
  const series = new Map();
  for (const point of points) {
    for (const [key, value] of Object.entries(point[field])) {
      const name = formatKey(key);
      if (!series.has(name)) series.set(name, []);
      series.get(name).push([point.time, value]);
    }
  }
  return series;
}

/** Keeps at most `MAX_SERIES` series: `type`, then user-defined labels, then the least accurate. */
function selectTopSeries(series, isByLabel) {
  const isPrimary = (name) =>
    isByLabel && (name === "type" || !BUILT_IN_LABELS.map(formatName).includes(name));
  const computeRank = ([name, pairs]) =>
    (pairs.at(-1)[1] ?? 3) - (isPrimary(name) ? 1 : 0) - (isByLabel && name === "type" ? 1 : 0);
  const topSeries = [...series].sort((a, b) => computeRank(a) - computeRank(b)).slice(0, MAX_SERIES);
  return new Map([...series].filter(([name]) => topSeries.some(([topName]) => topName === name)));
}

function renderIdleTime(node, text, now, points) {
  const idleSeconds = now - points.at(-1)?.time;
  setNote(node, idleSeconds > MIN_IDLE_SECONDS ? `${text} for ${formatDuration(idleSeconds)}` : null);
}

/** The serving figure comes from the manifest, because a rollback adds no point. */
function renderModelAccuracy(manifest, point) {
  const renderFigure = (title, accuracy) =>
    Number.isFinite(accuracy) &&
    createElement("p", createElement("strong", formatPercent(accuracy)), createElement("span.muted", title));
  setChildren(
    findElement("#model-accuracy"),
    renderFigure(`serving version ${manifest?.version}, on dish anchors`, manifest?.parts.text?.accuracy),
    renderFigure("the learner's latest candidate", point?.anchor_accuracy.text),
  );
}

function renderMaxForgetting(point) {
  const [part, fraction] = Object.entries(point?.forgetting ?? {}).sort(([, a], [, b]) => b - a)[0] ?? [];
  const loss = point?.forgotten[part]?.[0];
  const description = fraction > 0 && (loss ? renderLoss(loss) : isolateText(point.most_forgotten[part]));
  setChildren(
    findElement("#max-forgetting"),
    description ? ["The candidate lost ", description] : "The candidate's largest loss on the anchors",
  );
}
