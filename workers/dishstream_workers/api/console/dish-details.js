// One dish of the catalog: its record, served answers, corrections, correction form and history.

import { renderField, renderPhotoResult, renderPrediction } from "./answers.js";
import { getJson, getPanelError, notifyDataChange, postJson, startPolling } from "./api.js";
import { confirmChange } from "./confirm.js";
import { createAttributionFields } from "./controls.js";
import { addCuisineSuggestion, CorrectionForm } from "./correction-form.js";
import { renderHistory } from "./dish-history.js";
import { renderPhoto, renderRecordFields } from "./dish-record.js";
import {
  createElement,
  findElement,
  isolateText,
  renderButton,
  renderIfChanged,
  setChildren,
  setNote,
} from "./dom.js";
import { formatTime } from "./format.js";
import { describeLabel, describeLabels, isWarning } from "./labels.js";
import { requireReviewerAccess } from "./session.js";

const STATUS_TEXTS = {
  lapsed: ["Lapsed", "the dish or a word's definition changed"],
  outranked: ["Not served", "a warning or the photo contradicts it"],
};
const page = findElement("#dishes-page");
const card = findElement("#dish");
const content = findElement("#dish-content");
const statusNote = findElement("#dish-status");
const changeNote = findElement("#dish-change");
let selectedId = null;
// The record that the form was opened for. A correction is never sent for a later one.
let reviewedEntry = null;
let form = null;
let isSubmitting = false;

const getDishPath = (id) => `v1/dishes/${encodeURIComponent(id)}`;

const getActiveLabels = ({ corrections }) =>
  Object.fromEntries(
    corrections.filter(({ status }) => status !== "lapsed").map(({ label, value }) => [label, value]),
  );

const refreshDish = startPolling(
  2,
  () => !page.hidden && selectedId !== null,
  loadDish,
  (error) => setNote(findElement(":scope > .note", card), getPanelError(error)),
);

export function selectDish(id) {
  if (id === selectedId) return;
  [selectedId, reviewedEntry, form] = [id, null, null];
  content.hidden = true;
  findElement(":scope > .empty", card).hidden = id !== null;
  for (const note of [statusNote, changeNote, findElement(":scope > .note", card)]) setNote(note, null);
  refreshDish();
  if (id !== null) scrollTo(0, 0);
}

async function loadDish() {
  const id = selectedId;
  const [entry, { history }] = await Promise.all(
    [getDishPath(id), `${getDishPath(id)}/history`].map(getJson),
  );
  if (id !== selectedId) return;
  const { record, prediction, photo, corrections, delisted } = entry;
  content.hidden = false;
  renderIfChanged(findElement(".subject", card), { id, record, delisted }, renderSubject);
  renderIfChanged(findElement("#dish-answers"), { prediction, photo }, renderAnswers);
  renderIfChanged(findElement("#dish-corrections"), { id, corrections }, renderCorrections);
  renderIfChanged(findElement("#dish-history"), history, renderHistory);
  updateForm(entry);
}

function updateForm(entry) {
  const container = findElement("#dish-form");
  container.parentElement.hidden = entry.delisted;
  addCuisineSuggestion(entry.prediction?.labels.cuisine?.best);
  if (!reviewedEntry) {
    reviewedEntry = entry;
    form = new CorrectionForm(getActiveLabels(entry), saveCorrection);
    setChildren(container, form.node);
  } else if (JSON.stringify(getActiveLabels(entry)) !== JSON.stringify(form.savedLabels)) {
    form.setSavedLabels(getActiveLabels(entry));
  }
  const acknowledgeChange = () => {
    reviewedEntry = entry;
    changeNote.hidden = true;
    form.showError(null);
  };
  changeNote.hidden = entry.record_digest === reviewedEntry.record_digest;
  renderIfChanged(changeNote, changeNote.hidden || entry.record_digest, () => [
    createElement(
      "span",
      "The publisher changed this dish while it was open. The new record is shown above.",
    ),
    renderButton("button", acknowledgeChange, "I have read it"),
  ]);
}

async function saveCorrection(fields) {
  if (isSubmitting || !requireReviewerAccess()) return;
  const [{ id, record_digest }, submittedForm] = [reviewedEntry, form];
  isSubmitting = true;
  card.ariaBusy = "true";
  try {
    await postJson("v1/corrections", { id, record_digest, ...fields });
    if (id === selectedId) {
      setNote(statusNote, `Saved: ${describeLabels(fields.labels)}.`);
      statusNote.parentElement.scrollIntoView({ block: "nearest" });
    }
  } catch (error) {
    submittedForm.showError(`${error.status === 0 ? "Not confirmed" : "Not saved"}. ${error.message}`);
  }
  isSubmitting = false;
  card.ariaBusy = null;
  notifyDataChange();
}

const renderSubject = ({ id, record, delisted }) => [
  createElement(
    "div",
    createElement(
      "h2",
      isolateText(record.item_name),
      delisted && [" ", createElement("span.tag", "Delisted")],
    ),
    renderRecordFields(
      record,
      renderField(
        "Listing",
        isolateText(id),
        record.source && createElement("span.muted", " from ", isolateText(record.source)),
      ),
    ),
  ),
  record.image && renderPhoto(`${getDishPath(id)}/photo`),
];

const renderAnswers = ({ prediction, photo }) => [
  prediction ? renderPrediction(prediction) : createElement("p.muted", "A delisted dish has no answers."),
  photo && [createElement("h4", "In the photo"), renderPhotoResult(photo)],
];

const renderStatus = (title, cause) => [" ", createElement("span.tag.unsure", title), " ", cause];

function renderCorrections({ id, corrections }) {
  const renderRow = ({ label, value, status, reviewer, reason, at }) =>
    createElement(
      "li",
      createElement(
        "p",
        createElement("strong", isolateText(describeLabel(label, value))),
        status in STATUS_TEXTS && renderStatus(...STATUS_TEXTS[status]),
        createElement(
          "span.muted",
          " · ",
          isolateText(reviewer || "unnamed reviewer"),
          reason && [": ", createElement("q", isolateText(reason))],
          " · ",
        ),
        createElement("time", formatTime(at / 1000)),
      ),
      renderButton("button", () => confirmWithdrawal(id, label, value), "Withdraw"),
    );
  return (
    corrections.length > 0 && [
      createElement("h3", "Corrections"),
      createElement("ul.rows", corrections.map(renderRow)),
    ]
  );
}

function confirmWithdrawal(id, label, value) {
  const attribution = createAttributionFields();
  confirmChange(
    ["Withdraw ", createElement("q", isolateText(describeLabel(label, value))), "?"],
    isWarning(label, value)
      ? "The model's answer applies again, so the dish may be marked as safe."
      : "The model's answer applies again.",
    "Withdraw",
    async () => {
      await postJson("v1/corrections", { id, labels: { [label]: null }, ...attribution.getValues() });
      setNote(statusNote, `Withdrawn: ${describeLabel(label, value)}.`);
    },
    attribution.node,
  );
}
