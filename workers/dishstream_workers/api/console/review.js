// The Review page. Only a reviewer's action replaces the displayed question; polling never does.

import { getPanelError, notifyDataChange, postJson, sendRequest, startPolling } from "./api.js";
import { renderShortcutButton } from "./controls.js";
import { createElement, findElement, isolateText, setChildren, setNote } from "./dom.js";
import { describeLabels } from "./labels.js";
import { buildCorrection, createQuestionView, getTitle } from "./question.js";
import { QueuePage } from "./review-queue.js";
import { requireReviewerAccess } from "./session.js";

const ARROW_KEY_SHORTCUTS = { ArrowRight: "j", ArrowLeft: "k" };
const DOUBLE_CLICK_MS = 600;
const MAX_RETAINED_VIEWS = 300;
const page = findElement("#review-page");
const card = findElement("#question");
const toast = findElement("#review-toast");
const showPageError = (error) => setNote(findElement(":scope > .note", page), getPanelError(error));
const queue = new QueuePage((question) => showView(question && getView(question)), showPageError);
// The most recently shown last. A view retains unsaved input and its photo.
const viewsByKey = new Map();
let currentView = null;
let isSubmitting = false;

startPolling(3, () => !page.hidden && !isSubmitting, loadQueue, showPageError);

async function loadQueue() {
  if (!(await queue.load())) return;
  if (currentView) queue.render(currentView.question.key);
  else showView(queue.questions[0] && getView(queue.questions[0]));
}

function getView(question) {
  const { key, record, record_digest, reason, corrected } = question;
  const viewKey = JSON.stringify([key, record_digest, record.image, reason, corrected]);
  const view = viewsByKey.get(viewKey) ?? createQuestionView(question, (fields) => saveAnswer(view, fields));
  viewsByKey.delete(viewKey);
  viewsByKey.set(viewKey, Object.assign(view, { viewKey }));
  if (viewsByKey.size > MAX_RETAINED_VIEWS) viewsByKey.delete(viewsByKey.keys().next().value);
  return view;
}

function showView(view) {
  const previousView = currentView;
  currentView = view ?? null;
  findElement(".review", page).hidden = !view;
  findElement("#queue-empty").hidden = Boolean(view);
  queue.render(view?.question.key);
  if (!view) return setChildren(card);
  const { question, form, answer } = view;
  const savedText = describeLabels(form.savedLabels ?? {});
  form.attribution?.loadReviewer();
  form.showError(null);
  setChildren(
    card,
    createElement(
      "div.card-head",
      view.reason,
      createElement(
        "div.actions.navigation",
        renderShortcutButton("button", "k", () => moveSelection(-1), "Previous"),
        renderShortcutButton("button", "j", () => moveSelection(1), "Skip"),
        // Dismissal withdraws nothing, so an answered question does not offer it.
        answer
          ? question.subject === "dish" &&
              renderShortcutButton("button", "w", () => withdrawAnswer(view), "Withdraw answer")
          : renderShortcutButton("button", "d", () => dismissQuestion(view), "Dismiss"),
      ),
    ),
    view.subject,
    savedText && createElement("p.note.info", "Corrections in force: ", isolateText(savedText)),
    form.node,
    view.modelOutput,
  );
  if (!document.querySelector("dialog[open]")) card.focus({ preventScroll: true });
  const { top, bottom } = findElement("h2", card).getBoundingClientRect();
  if (previousView && (top < 0 || bottom > innerHeight)) page.scrollIntoView();
}

const getCurrentIndex = () => queue.questions.findIndex(({ key }) => key === currentView?.question.key);

function moveSelection(step) {
  const { questions } = queue;
  const index = Math.max(getCurrentIndex(), -step) + step;
  const isAtEdge = step > 0 ? index === questions.length : getCurrentIndex() === 0;
  if (isAtEdge && queue.hasPage(step)) queue.turnPage(step, Math.min(step, 0)).catch(showPageError);
  else if (questions.length) showView(getView(questions.at(isAtEdge ? Math.min(step, 0) : index)));
}

function saveAnswer(view, fields) {
  const { question, form } = view;
  return submitChange(view, async () => {
    await postJson("v1/corrections", buildCorrection(question, fields));
    view.answer = { ...view.answer, ...fields.labels };
    if (question.subject === "photo") return closeQuestion(view, fields.labels.ingredients.join(", "));
    form.setSavedLabels(mergeLabels(form.savedLabels, fields.labels));
    const summary = describeLabels(fields.labels);
    // The server decides whether these labels settle the question. A cuisine does not settle a conflict.
    const isOpen =
      (question.reason === "conflict" || !fields.labels.type) &&
      (await queue.load().catch(showPageError)) &&
      queue.questions.some(({ key }) => key === question.key);
    if (!isOpen) return closeQuestion(view, summary);
    showToast(view, `${summary}. The question is still open`);
    if (currentView === view) showView(view);
  });
}

/** Restores the corrections that were in force before this reviewer's answer. */
function withdrawAnswer(view) {
  const { question, form } = view;
  const labels = Object.fromEntries(
    Object.keys(view.answer).map((name) => [name, question.corrected[name] ?? null]),
  );
  return submitChange(view, async () => {
    await postJson("v1/corrections", buildCorrection(question, { labels, ...form.attribution.getValues() }));
    view.answer = null;
    form.setSavedLabels(question.corrected);
    showToast(view, "answer withdrawn");
    if (currentView === view) showView(view);
  });
}

const dismissQuestion = (view) =>
  submitChange(view, async () => {
    await sendRequest(`v1/reviews/${view.question.key}`, { method: "DELETE" });
    const hasCorrections = Object.keys(view.form.savedLabels ?? {}).length > 0;
    closeQuestion(view, hasCorrections ? "dismissed; its corrections stay in force" : "dismissed");
  });

const mergeLabels = (labels, changes) =>
  Object.fromEntries(Object.entries({ ...labels, ...changes }).filter(([, value]) => value !== null));

function closeQuestion(view, summary) {
  const index = Math.max(0, getCurrentIndex());
  queue.removeQuestion(view.question.key);
  viewsByKey.delete(view.viewKey);
  const nextQuestion = queue.questions[index] ?? queue.questions[0];
  showToast(
    view,
    summary,
    renderShortcutButton("button", "u", () => showView(view), "Change"),
  );
  if (currentView === view) showView(nextQuestion && getView(nextQuestion));
}

function showToast({ question }, summary, button) {
  const title = createElement("strong", isolateText(getTitle(question)));
  setChildren(toast, createElement("span", title, " · ", isolateText(summary)), button).hidden = false;
}

async function submitChange(view, applyChange) {
  if (isSubmitting || !requireReviewerAccess()) return;
  isSubmitting = true;
  card.ariaBusy = "true";
  card.classList.add("click-guard");
  await applyChange().catch((error) =>
    view.form.showError(`${error.status === 0 ? "Not confirmed" : "Not saved"}. ${error.message}`),
  );
  isSubmitting = false;
  card.ariaBusy = null;
  // The second click of a double click must not answer the next question.
  clearTimeout(card.clickGuardTimer);
  card.clickGuardTimer = setTimeout(() => card.classList.remove("click-guard"), DOUBLE_CLICK_MS);
  notifyDataChange();
}

document.addEventListener("keydown", (event) => {
  // Key repeat must not answer consecutive questions, and Ctrl+V must not trigger the V shortcut.
  if (page.hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.isComposing)
    return;
  if (event.target.closest("dialog")) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" || event.key === "Escape") card.focus({ preventScroll: true });
    return;
  }
  const key = ARROW_KEY_SHORTCUTS[event.key] ?? event.key.toLowerCase();
  const control = [...page.querySelectorAll("[aria-keyshortcuts]")].find(
    (node) => node.ariaKeyShortcuts === key && node.checkVisibility(),
  );
  if (!control) return;
  event.preventDefault();
  if (control.matches("input, summary")) control.focus();
  control.click();
});
