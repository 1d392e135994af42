// Term review: unknown terms, ranked by the answers that they block, and the reviews in force.

import {
  appendQuery,
  getJson,
  getPanelError,
  notifyDataChange,
  postJson,
  sendRequest,
  startPolling,
} from "./api.js";
import { confirmChange } from "./confirm.js";
import { createChoice } from "./controls.js";
import {
  createElement,
  findElement,
  isolateText,
  renderButton,
  setChildren,
  setNote,
  syncList,
} from "./dom.js";
import { formatDishCount, formatName, formatPlural } from "./format.js";
import { getPageParameters } from "./location.js";
import { requireReviewerAccess } from "./session.js";

const PAGE_SIZE = 50;
const MAX_TERMS = 2000;
const TAG_NAMES = {
  meat: "meat, kind unknown",
  other_meat: "other meat",
  shellfish: "shellfish, any",
  non_jain: "onion, garlic, roots",
};
const TAG_CHOICES = [
  ["contains", "Contains", "warning"],
  ["may_contain", "Sometimes", "possible"],
];
const page = findElement("#terms-page");
const form = findElement("#term-form");
const unknownCard = findElement("#unknown-terms");
const reviewedCard = findElement("#reviewed-terms");
const moreButton = findElement("#terms-more");
const statusNote = findElement("#term-status");
const choicesByTag = new Map();
let reviews = [];
let unknownTerms = [];
let limit = PAGE_SIZE;
// A term from the URL, selected once the tags and reviews have loaded.
let requestedTerm = null;

const formatTags = (tags) => tags.map((tag) => TAG_NAMES[tag] ?? formatName(tag)).join(", ");
const getTermPath = (term) => `v1/terms/${encodeURIComponent(term)}`;

document.addEventListener("pagechange", () => {
  if (!page.hidden) requestedTerm = getPageParameters().get("term");
});
const refreshTerms = startPolling(
  5,
  () => !page.hidden,
  loadTerms,
  (error) => setNote(findElement(":scope > .note", page), getPanelError(error)),
);

async function loadTerms() {
  const [{ terms, tags }, reviewed] = await Promise.all(
    [appendQuery("v1/terms", { limit }), "v1/terms/reviewed"].map(getJson),
  );
  [unknownTerms, reviews] = [terms, reviewed.terms];
  if (choicesByTag.size === 0) {
    for (const tag of tags) choicesByTag.set(tag, createChoice(formatTags([tag]), TAG_CHOICES));
    setChildren(findElement(".choices", form), [...choicesByTag.values()]);
  }
  if (requestedTerm) selectTerm(requestedTerm);
  moreButton.hidden = terms.length < limit || limit === MAX_TERMS;
  for (const [card, items, renderItem] of [
    [unknownCard, unknownTerms, renderUnknownTerm],
    [reviewedCard, reviews, renderReview],
  ]) {
    findElement(".empty", card).hidden = items.length > 0;
    syncList(findElement("ol", card), items, (item) => JSON.stringify(item), renderItem);
  }
}

const renderUnknownTerm = ({ term, blocked_answers, dish_count, example }) =>
  createElement(
    "li",
    renderButton(
      "button",
      () => selectTerm(term),
      createElement(
        "span.title",
        createElement("strong", isolateText(term)),
        createElement("span.muted.small", `${formatDishCount(dish_count)}, such as `, isolateText(example)),
      ),
      createElement("span.tag.unsure", `blocks ${formatPlural(blocked_answers, "answer")}`),
    ),
  );

const describeReview = ({ contains, may_contain }) =>
  [
    contains.length > 0 && `contains ${formatTags(contains)}`,
    may_contain.length > 0 && `sometimes contains ${formatTags(may_contain)}`,
  ]
    .filter(Boolean)
    .join("; ") || "harmless";

const renderReview = (review) =>
  createElement(
    "li",
    createElement("p", createElement("strong", isolateText(review.term)), " · ", describeReview(review)),
    renderButton("button", () => selectTerm(review.term), "Change"),
    renderButton("button", () => confirmWithdrawal(review.term), "Withdraw"),
  );

function selectTerm(term) {
  requestedTerm = null;
  form.elements.term.value = term;
  const review = reviews.find((other) => other.term === term.toLowerCase());
  for (const [tag, choice] of choicesByTag)
    choice.value = ["contains", "may_contain"].find((field) => review?.[field].includes(tag)) ?? null;
  const example = unknownTerms.find((other) => other.term === term.toLowerCase())?.example;
  setChildren(findElement("#term-example"), example && ["As in ", createElement("q", isolateText(example))]);
  setNote(findElement(".error", form), null);
  if (term) setNote(statusNote, null);
  if (term) form.scrollIntoView({ block: "nearest" });
}

async function saveReview(term, review) {
  await postJson(getTermPath(term), review, "PUT");
  selectTerm("");
  setNote(statusNote, `Saved “${term}”: ${describeReview(review)}. Its dishes are being answered again.`);
  statusNote.scrollIntoView({ block: "nearest" });
}

function confirmWithdrawal(term) {
  confirmChange(
    ["Withdraw the review of ", createElement("q", isolateText(term)), "?"],
    "The term is unknown again, so the answers that it settled are withheld.",
    "Withdraw",
    async () => {
      await sendRequest(getTermPath(term), { method: "DELETE" });
      setNote(statusNote, `Withdrew the review of “${term}”.`);
    },
  );
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const term = form.elements.term.value.trim();
  const getTags = (value) =>
    [...choicesByTag].flatMap(([tag, choice]) => (choice.value === value ? [tag] : []));
  const review = { contains: getTags("contains"), may_contain: getTags("may_contain") };
  const hasTags = review.contains.length + review.may_contain.length > 0;
  const isHarmless = event.submitter?.name === "harmless";
  const showError = (message) => setNote(findElement(".error", form), message);
  if (isHarmless && hasTags)
    return showError("A harmless term contains none of these. Clear the selection first.");
  if (!isHarmless && !hasTags) return showError("Select what the term contains, or mark it as harmless.");
  showError(null);
  if (isHarmless)
    return confirmChange(
      ["Mark ", createElement("q", isolateText(term)), " as harmless?"],
      "Dishes of every source that contain it can then be marked vegan and free of every allergen.",
      "Mark as harmless",
      () => saveReview(term, review),
    );
  if (!requireReviewerAccess()) return;
  await saveReview(term, review).catch((error) => showError(`Not saved. ${error.message}`));
  notifyDataChange();
});

form.elements.term.addEventListener("input", () => setChildren(findElement("#term-example")));
moreButton.addEventListener("click", () => {
  limit = Math.min(MAX_TERMS, limit * 2);
  refreshTerms();
});
