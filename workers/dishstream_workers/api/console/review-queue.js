// One page of the review queue, with its source filter and paging controls.

import { appendQuery, getJson } from "./api.js";
import { createElement, findElement, isolateText, renderButton, setChildren, syncList } from "./dom.js";
import { formatCount, formatPlural } from "./format.js";
import { getTitle, renderReasonTag } from "./question.js";

// No source has this name, because sources are trimmed.
const NO_SOURCE = " ";
const list = findElement("#queue ol");
const sourceSelect = findElement("#review-source");
const previousButton = findElement("#queue-previous");
const nextButton = findElement("#queue-next");

export class QueuePage {
  questions = [];
  // The cursor of each page up to the current one.
  #cursors = [""];
  #nextCursor = null;
  // Incremented to discard the responses in flight, which may contain a resolved question.
  #generation = 0;
  #onSelect;

  /** `onSelect` receives the question to show, or undefined if the page is empty. */
  constructor(onSelect, onError) {
    this.#onSelect = onSelect;
    previousButton.onclick = () => this.turnPage(-1).catch(onError);
    nextButton.onclick = () => this.turnPage(1).catch(onError);
    sourceSelect.onchange = () => {
      // Otherwise a letter shortcut would select another source.
      sourceSelect.blur();
      this.#openPage([""], 0).catch(onError);
    };
  }

  hasPage(step) {
    return step > 0 ? this.#nextCursor !== null : this.#cursors.length > 1;
  }

  /** Moves by one page, and selects the question at `index`. */
  turnPage(step, index = 0) {
    const cursors = step > 0 ? [...this.#cursors, this.#nextCursor] : this.#cursors.slice(0, -1);
    return this.#openPage(cursors, index);
  }

  removeQuestion(key) {
    this.#generation++;
    this.questions = this.questions.filter((question) => question.key !== key);
  }

  /** Returns false if the response was discarded. */
  async load(cursors = this.#cursors) {
    const generation = this.#generation;
    const filter = sourceSelect.value === NO_SOURCE ? { no_source: true } : { source: sourceSelect.value };
    const page = await getJson(appendQuery("v1/reviews", { ...filter, cursor: cursors.at(-1) }));
    if (generation !== this.#generation) return false;
    if (page.questions.length === 0 && cursors.length > 1) return this.load(cursors.slice(0, -1));
    if (cursors !== this.#cursors) this.#generation++;
    [this.questions, this.#cursors, this.#nextCursor] = [page.questions, cursors, page.cursor];
    findElement("#queue-size").textContent =
      `${formatCount(page.waiting)} waiting` +
      (page.conflicts ? `, ${formatPlural(page.conflicts, "conflict")} first` : "");
    findElement("#queue-page").textContent = `Page ${cursors.length}`;
    previousButton.disabled = !this.hasPage(-1);
    nextButton.disabled = !this.hasPage(1);
    nextButton.parentElement.hidden = previousButton.disabled && nextButton.disabled;
    renderSourceOptions(page.sources);
    return true;
  }

  render(selectedKey) {
    syncList(
      list,
      this.questions,
      ({ key, asked }) => `${key} ${asked}`,
      (question) => {
        const label = [isolateText(getTitle(question)), renderReasonTag(question)];
        const button = renderButton("button", () => this.#onSelect(question), label);
        return createElement("li", Object.assign(button, { value: question.key }));
      },
    );
    for (const button of list.querySelectorAll("button"))
      button.ariaCurrent = String(button.value === selectedKey);
  }

  async #openPage(cursors, index) {
    this.#generation++;
    if (await this.load(cursors)) this.#onSelect(this.questions.at(index));
  }
}

function renderSourceOptions(countsBySource) {
  if (document.activeElement === sourceSelect) return;
  const selectedSource = sourceSelect.value;
  const counts = new Map([[selectedSource, 0]]);
  for (const [source, count] of Object.entries(countsBySource)) counts.set(source || NO_SOURCE, count);
  counts.delete("");
  const options = [...counts]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([value, count]) =>
      createElement("option", { value }, `${value.trim() || "No source"} (${formatCount(count)})`),
    );
  setChildren(sourceSelect, createElement("option", { value: "" }, "All sources"), options).value =
    selectedSource;
}
