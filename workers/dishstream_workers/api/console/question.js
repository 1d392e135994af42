// Renders one review question and its form.

import { renderField, renderPhotoResult, renderPrediction } from "./answers.js";
import { createInput, renderLabelledInput, renderShortcutButton } from "./controls.js";
import { addCuisineSuggestion, CorrectionForm } from "./correction-form.js";
import { renderDishLink, renderPhoto, renderRecordFields } from "./dish-record.js";
import { createElement, isolateText, setNote } from "./dom.js";
import { splitList } from "./format.js";
import { describeLabels, isWarning } from "./labels.js";

const REASON_LABELS = {
  conflict: "Conflict",
  unsure: "Unsure",
  novel: "Novel",
  changed: "Changed",
  audit: "Spot check",
};
const REASON_DESCRIPTIONS = {
  novel: "This is unlike anything that the model has learned.",
  changed: "This dish, or the definition of one of its words, has changed since a reviewer corrected it.",
  audit: "A random check of this source's claims. Answer from the record, not from the model.",
};

export const renderReasonTag = ({ reason }) =>
  createElement(`span.tag.${reason}`, REASON_LABELS[reason] ?? reason);

const getDish = ({ record }) => ("item_name" in record ? record : record.dish);

export const getTitle = (question) => getDish(question)?.item_name ?? question.id;

/**
 * Returns the nodes of `question`, and its form. They hold the reviewer's input, so they can be shown again.
 * `onSubmit` receives the reviewer's labels and attribution.
 */
export function createQuestionView(question, onSubmit) {
  const { record, prediction, subject } = question;
  const dish = getDish(question);
  addCuisineSuggestion(prediction.labels?.cuisine?.best);
  const listing = renderField(
    "Listing",
    dish ? renderDishLink(question.id, isolateText(question.id)) : isolateText(question.id),
    record.source && createElement("span.muted", " from ", isolateText(record.source)),
  );
  return {
    question,
    reason: createElement("p.reason", renderReasonTag(question), " ", describeReason(question)),
    subject: createElement(
      "div.subject",
      createElement(
        "div",
        createElement("h2", isolateText(getTitle(question))),
        renderRecordFields(dish ?? {}, listing),
      ),
      record.image && renderPhoto(`v1/reviews/${question.key}/photo`),
    ),
    form:
      subject === "dish"
        ? new CorrectionForm(question.corrected, onSubmit)
        : createPhotoForm(prediction, onSubmit),
    modelOutput: createElement(
      "div.model-output",
      createElement("h3", "What the model said"),
      prediction.labels ? renderPrediction(prediction) : renderPhotoResult(prediction),
    ),
  };
}

/** Adds the record that the reviewer saw, so that the correction also holds without a catalog. */
export function buildCorrection(question, fields) {
  const { id, record, record_digest } = question;
  return question.subject === "dish"
    ? { ...getDish(question), image: record.image, id, record_digest, ...fields }
    : { id, image: record.image, source: record.source, ...fields };
}

function describeReason({ reason, subject, record, prediction }) {
  if (reason in REASON_DESCRIPTIONS) return REASON_DESCRIPTIONS[reason];
  if (reason === "conflict") {
    return prediction.labels
      ? describeConflict(record.labels ?? {}, prediction.labels)
      : "The dish is said to be veg, yet its photo seems to show meat.";
  }
  return subject === "photo"
    ? "The model is not sure what this photo shows."
    : "The model is not sure enough to answer.";
}

function describeConflict(feedLabels, answers) {
  const disputed = Object.entries(feedLabels).filter(([name, value]) => {
    const answer = answers[name]?.value ?? value;
    return answer !== value && isWarning(name, answer);
  });
  return disputed.length > 0
    ? `The dish's own words contradict the feed's “${describeLabels(Object.fromEntries(disputed))}”.`
    : "The feed's labels and the dish's own words disagree.";
}

function createPhotoForm({ ingredients, guesses = [] }, onSubmit) {
  const togglePressed = ({ currentTarget }) =>
    (currentTarget.ariaPressed = String(currentTarget.ariaPressed !== "true"));
  const suggestionButtons = [...ingredients, ...guesses].slice(0, 9).map(({ name }, index) =>
    Object.assign(renderShortcutButton("button", String(index + 1), togglePressed, isolateText(name)), {
      value: name,
      ariaPressed: "false",
    }),
  );
  const labelsInput = createInput("l", "others", "separated by commas");
  const errorNote = createElement("p.note.error", { role: "alert", hidden: true });
  const showError = (message) => setNote(errorNote, message);

  function submitForm() {
    const selectedNames = suggestionButtons
      .filter((button) => button.ariaPressed === "true")
      .map(({ value }) => value);
    const names = [...new Set([...selectedNames, ...splitList(labelsInput.value)])];
    showError(names.length ? null : "Name an ingredient, or dismiss the photo.");
    if (names.length) onSubmit({ labels: { ingredients: names } });
  }

  const node = createElement(
    "div.answer-form",
    suggestionButtons.length > 0 && [
      createElement("p", "Choose everything that the photo shows."),
      createElement("div.actions", suggestionButtons),
    ],
    renderLabelledInput(
      suggestionButtons.length ? "Other ingredients" : "Ingredients in the photo",
      labelsInput,
    ),
    errorNote,
    createElement(
      "div.actions",
      renderShortcutButton("button.big.primary", "s", submitForm, "Save ingredients"),
    ),
  );
  return { node, showError };
}
