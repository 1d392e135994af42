// The Dishes page: search, filters and paging of the catalog. The URL holds the search and the selection.

import { renderDietMark, renderWarnings } from "./answers.js";
import { appendQuery, getJson, getPanelError, startPolling } from "./api.js";
import { selectDish } from "./dish-details.js";
import {
  createElement,
  findElement,
  isolateText,
  renderButton,
  setChildren,
  setNote,
  syncList,
} from "./dom.js";
import { formatName } from "./format.js";
import { ALLERGENS, DIETS, describeLabel } from "./labels.js";
import { getPageParameters } from "./location.js";

const PAGE_SIZE = 25;
const SEARCH_DELAY_MS = 250;
const page = findElement("#dishes-page");
const form = findElement("#dish-search");
const card = findElement("#dish-list");
const list = findElement("ol", card);
const [previousButton, nextButton] = card.querySelectorAll(".pager button");
const filterSelect = form.elements.label;
const filterTexts = new Map();
// The cursor of each page up to the current one.
let cursors = [""];
let nextCursor = null;
let search = { q: "", source: "", label: [] };
let searchTimer;

for (const [title, names, values] of [
  ["Type", ["type"], ["veg", "non_veg", null]],
  ["Diets", DIETS, [true, false, null]],
  ["Contains", ALLERGENS, [true]],
  ["Free of", ALLERGENS, [false]],
  ["Not sure", ALLERGENS, [null]],
]) {
  const options = names.flatMap((name) =>
    values.map((value) => createElement("option", { value: `${name}:${value}` }, describeLabel(name, value))),
  );
  for (const option of options) filterTexts.set(option.value, option.text);
  filterSelect.append(createElement("optgroup", { label: title }, options));
}

// Registered before the poller's listener, so that its next run uses the new search.
document.addEventListener("pagechange", readLocation);
const refreshList = startPolling(
  5,
  () => !page.hidden,
  loadList,
  (error) => setNote(findElement(".note", card), getPanelError(error)),
);

function readLocation() {
  if (page.hidden) return;
  const parameters = getPageParameters();
  const previousSearch = search;
  search = {
    q: parameters.get("q") ?? "",
    source: parameters.get("source") ?? "",
    label: parameters.getAll("label"),
  };
  if (JSON.stringify(search) !== JSON.stringify(previousSearch)) cursors = [""];
  for (const name of ["q", "source"])
    if (form.elements[name].value.trim() !== search[name]) form.elements[name].value = search[name];
  setChildren(findElement(".filters", form), search.label.map(renderFilter));
  page.classList.toggle("has-selection", parameters.has("id"));
  findElement("#dish-back").href = appendQuery("#dishes", search);
  selectDish(parameters.get("id"));
  markSelection();
}

function applySearch(label = search.label) {
  clearTimeout(searchTimer);
  const { q, source } = form.elements;
  if (!page.hidden)
    location.replace(appendQuery("#dishes", { q: q.value.trim(), source: source.value.trim(), label }));
}

function renderFilter(filter) {
  const text = filterTexts.get(filter) ?? formatName(filter);
  const removeFilter = () => applySearch(search.label.filter((other) => other !== filter));
  return Object.assign(renderButton("button.filter", removeFilter, isolateText(text), "×"), {
    ariaLabel: `Remove the filter ${text}`,
  });
}

async function loadList() {
  const getPath = () => appendQuery("v1/dishes", { ...search, cursor: cursors.at(-1), limit: PAGE_SIZE });
  const path = getPath();
  const { dishes, cursor } = await getJson(path);
  if (path !== getPath()) return;
  nextCursor = cursor;
  previousButton.disabled = cursors.length === 1;
  nextButton.disabled = cursor === null;
  nextButton.parentElement.hidden = previousButton.disabled && nextButton.disabled;
  findElement(".pager span", card).textContent = `Page ${cursors.length}`;
  const isFiltered = search.q || search.source || search.label.length > 0;
  const emptyText = isFiltered ? "No dish matches." : "The catalog is empty. Published dishes appear here.";
  setNote(findElement(".empty", card), dishes.length === 0 ? emptyText : null);
  syncList(list, dishes, (entry) => JSON.stringify([search, entry]), renderRow);
  markSelection();
}

function renderRow({ id, record, prediction, corrections }) {
  const notes = [id, record.source && `from ${record.source}`].filter(Boolean).join(" · ");
  return createElement(
    "li",
    createElement(
      "a",
      { href: appendQuery("#dishes", { ...search, id }), dishId: id },
      prediction ? renderDietMark(prediction.labels.type?.value) : createElement("span.tag", "Delisted"),
      createElement(
        "span.title",
        createElement(
          "strong",
          isolateText(record.item_name),
          corrections.some(({ status }) => status !== "lapsed") && [
            " ",
            createElement("span.tag.serving", "Corrected"),
          ],
        ),
        createElement("span.muted.small", isolateText(notes)),
        prediction && createElement("span.small", renderWarnings(prediction.labels)),
      ),
    ),
  );
}

function markSelection() {
  const selectedId = getPageParameters().get("id");
  for (const link of list.querySelectorAll("a")) link.ariaCurrent = String(link.dishId === selectedId);
}

function turnPage(newCursors) {
  cursors = newCursors;
  previousButton.disabled = nextButton.disabled = true;
  list.scrollTop = 0;
  refreshList();
}

previousButton.addEventListener("click", () => turnPage(cursors.slice(0, -1)));
nextButton.addEventListener("click", () => turnPage([...cursors, nextCursor]));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  applySearch();
});
form.addEventListener("input", (event) => {
  clearTimeout(searchTimer);
  if (event.target !== filterSelect) searchTimer = setTimeout(() => applySearch(), SEARCH_DELAY_MS);
});
filterSelect.addEventListener("change", () => {
  const [name] = filterSelect.value.split(":");
  applySearch([...search.label.filter((filter) => !filter.startsWith(`${name}:`)), filterSelect.value]);
  filterSelect.value = "";
});
