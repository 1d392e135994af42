// The live feed. Polling pauses while a row is expanded, so that the row does not move.

import { renderDietMark, renderPrediction, renderPhotoResult, getCustomLabels } from "./answers.js";
import { getJson, getPanelError, startPolling } from "./api.js";
import { createElement, findElement, isolateText, setNote, syncList } from "./dom.js";
import { renderDishLink } from "./dish-record.js";
import { formatTime, formatValue } from "./format.js";

const page = findElement("#live-page");
const card = findElement("#feed");
const list = findElement("ol", card);
const pauseButton = findElement("#feed-pause");
let isManuallyPaused = false;

const getExpandedRows = () => list.querySelectorAll("details[open]");
const isPaused = () => isManuallyPaused || getExpandedRows().length > 0;

const refreshFeed = startPolling(
  1,
  () => !page.hidden && !isPaused(),
  loadFeed,
  (error) => setNote(findElement(".note", card), getPanelError(error)),
);

async function loadFeed() {
  const { answers } = await getJson("v1/recent");
  if (isPaused()) return;
  findElement(".empty", card).hidden = answers.length > 0;
  syncList(list, answers, ({ time, dish, answer }) => `${time} ${Boolean(dish)} ${answer.id}`, renderRow);
}

function renderRow({ time, dish, answer }) {
  const details = createElement(
    "details",
    createElement(
      "summary",
      dish ? renderDishSummary(dish, answer) : renderPhotoSummary(answer),
      createElement("time", formatTime(time / 1000)),
    ),
  );
  details.addEventListener("toggle", () => {
    if (details.children.length === 1)
      details.append(
        ...(dish
          ? [renderPrediction(answer), renderDishLink(answer.id, "History and correction")]
          : [renderPhotoResult(answer)]),
      );
    updatePauseButton();
  });
  return createElement("li", details);
}

function renderDishSummary(dish, prediction) {
  const { type } = prediction.labels;
  const customValues = getCustomLabels(prediction)
    .map(([, answer]) => answer.value)
    .filter((value) => typeof value === "string");
  const isCorrected = Object.values(prediction.labels).some((answer) => answer.corrected);
  const isDisputed = !isCorrected && dish.labels.type && dish.labels.type !== type?.value;
  const notes = [
    ...customValues.map(formatValue),
    isDisputed && `the feed says ${formatValue(dish.labels.type)}`,
    isCorrected && "corrected",
    prediction.novel && "novel",
    dish.source && `from ${dish.source}`,
  ];
  return [
    type ? renderDietMark(type.value) : createElement("span"),
    renderTitle(dish.item_name, notes.filter(Boolean).join(" · ")),
  ];
}

function renderPhotoSummary(result) {
  const ingredientNames = result.ingredients.map(({ name }) => name).join(", ") || "nothing named";
  const tag = result.conflict
    ? createElement("span.tag.conflict", "Conflict")
    : createElement("span.tag", "Photo");
  return [createElement("span", tag), renderTitle(result.food ? ingredientNames : "not food", result.id)];
}

const renderTitle = (name, note) =>
  createElement(
    "span.title",
    createElement("span", isolateText(name)),
    createElement("span.muted.small", isolateText(note)),
  );

function updatePauseButton() {
  pauseButton.textContent = isPaused() ? "Resume feed" : "Pause";
}

pauseButton.addEventListener("click", () => {
  isManuallyPaused = !isPaused();
  for (const details of getExpandedRows()) details.open = false;
  updatePauseButton();
  refreshFeed();
});
