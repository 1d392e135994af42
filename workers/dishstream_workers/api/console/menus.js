// Uploads a spreadsheet to /v1/menus/tag, previews the answers and offers the tagged file.

import { renderDietMark, renderPrediction, renderWarnings } from "./answers.js";
import { appendQuery, sendRequest, UPLOAD_TIMEOUT_SECONDS } from "./api.js";
import { createElement, findElement, isolateText, renderError, setChildren } from "./dom.js";
import { formatCount, formatDishCount, formatPlural } from "./format.js";
import { renderWithheldReason } from "./withheld.js";

const MAX_MENU_MEBIBYTES = 8;
// The command line's options, as error messages name them, and the fields that replace them here.
const OPTION_FIELDS = [
  [/--column item_name=\S*/g, "“Dish name column”"],
  [/--column ingredients=[^,;]*/g, "“Ingredients column”"],
  [/--sheet\b[^,;]*/g, "“Sheet”"],
  [/, or use --format names.*/, ""],
];
const page = findElement("#menus-page");
const form = findElement("#menu-form");
const dropZone = findElement(".drop-zone", form);
const fileInput = findElement("#menu-file");
const output = findElement("#menu-result");
let selectedFile = null;
let downloadUrl = null;
let latestRequestId = 0;

async function tagMenu() {
  if (!selectedFile) return;
  const requestId = ++latestRequestId;
  setChildren(output, createElement("p.muted", "Tagging ", isolateText(selectedFile.name), "…")).hidden =
    false;
  const [report, error] = await uploadMenu(selectedFile).then(
    (report) => [report, null],
    (error) => [null, error],
  );
  if (requestId !== latestRequestId) return;
  if (report) return setChildren(output, renderReport(report));
  const message = OPTION_FIELDS.reduce((text, pair) => text.replace(...pair), error.message);
  if (message !== error.message) findElement("details", form).open = true;
  setChildren(output, renderError({ message }));
}

async function uploadMenu(file) {
  if (file.size > MAX_MENU_MEBIBYTES << 20)
    throw new Error(
      `The file exceeds the maximum of ${MAX_MENU_MEBIBYTES} MiB. Split it into smaller files.`,
    );
  const { source, complete, sheet, item_name, ingredients } = form.elements;
  const body = new FormData();
  body.append("file", file);
  const path = appendQuery("v1/menus/tag", {
    source: source.value.trim(),
    ingredients_complete: complete.checked,
    sheet: sheet.value.trim(),
    column: [item_name, ingredients].map(({ name, value }) => value.trim() && `${name}=${value.trim()}`),
  });
  const headers = { Accept: "application/json" };
  return sendRequest(path, { method: "POST", body, headers, timeoutSeconds: UPLOAD_TIMEOUT_SECONDS });
}

function renderReport({ file_name, content, dish_count, bad_row_count, dishes, bad_rows }) {
  URL.revokeObjectURL(downloadUrl);
  const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
  downloadUrl = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  return [
    createElement(
      "div.card-head",
      createElement(
        "div",
        createElement("h2", isolateText(file_name)),
        createElement(
          "p.muted",
          `${formatDishCount(dish_count)} tagged`,
          dishes.length < dish_count && `; the first ${formatCount(dishes.length)} are shown`,
        ),
      ),
      createElement(
        "a.button.primary",
        { href: downloadUrl, download: file_name },
        "Download the tagged menu",
      ),
    ),
    bad_row_count > 0 &&
      createElement(
        "section.note.warning",
        createElement("strong", `${formatPlural(bad_row_count, "row")} could not be read.`),
        " The tagged menu keeps such rows, with a note and no answers.",
        createElement(
          "ul.bad-rows",
          bad_rows.map(({ line, reason }) => createElement("li", `Row ${line}: `, isolateText(reason))),
        ),
      ),
    createElement("ol.menu-rows", dishes.map(renderRow)),
  ];
}

function renderRow({ line, item_name, prediction }) {
  const { type } = prediction.labels;
  const details = createElement(
    "details",
    createElement(
      "summary",
      renderDietMark(type?.value),
      createElement(
        "span.title",
        createElement("strong", isolateText(item_name)),
        createElement(
          "span.muted.small",
          `Row ${line}`,
          type?.withheld && [" · ", renderWithheldReason(type.withheld)],
        ),
      ),
      createElement("span.small", renderWarnings(prediction.labels)),
    ),
  );
  details.addEventListener("toggle", () => details.append(renderPrediction(prediction)), { once: true });
  return createElement("li", details);
}

function selectFile(file) {
  if (!file) return;
  // The statement that one menu's lists are complete must not support claims for the next menu.
  if (selectedFile) form.elements.complete.checked = false;
  selectedFile = file;
  tagMenu();
}

findElement("button", dropZone).addEventListener("click", () => fileInput.click());
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", (event) => {
  if (event.target !== fileInput) return tagMenu();
  selectFile(fileInput.files[0]);
  fileInput.value = "";
});
page.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  dropZone.classList.add("dropping");
});
page.addEventListener("dragleave", () => dropZone.classList.remove("dropping"));
page.addEventListener("drop", (event) => {
  dropZone.classList.remove("dropping");
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  selectFile(event.dataTransfer.files[0]);
});
