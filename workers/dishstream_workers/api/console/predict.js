// The form that sends one dish or photo to /v1/predict.

import { renderPrediction, renderPhotoResult } from "./answers.js";
import { postJson, sendRequest, UPLOAD_TIMEOUT_SECONDS } from "./api.js";
import { createElement, setChildren, findElement, isolateText, renderError } from "./dom.js";
import { splitList } from "./format.js";

const card = findElement("#try");
const form = findElement("#try-form");
const output = findElement("#try-answer");
const fileInput = findElement("#try-photo");
const extras = findElement("details", form);
// The optional inputs that still hold what was submitted for the previous dish.
const staleInputs = new Set();
let latestRequestId = 0;

/** Renders the node that `fetchResult` returns, unless a later request has superseded this one. */
async function showPrediction(heading, loadingText, fetchResult) {
  const requestId = ++latestRequestId;
  setChildren(output, heading, createElement("p.muted", loadingText));
  const result = await fetchResult().catch(renderError);
  if (requestId === latestRequestId) setChildren(output, heading, result);
}

function predictPhoto(file) {
  if (!file) return;
  const image = createElement("img.photo", {
    src: URL.createObjectURL(file),
    alt: "The photo that you gave",
  });
  image.onload = () => URL.revokeObjectURL(image.src);
  image.onerror = () => (image.hidden = true);
  showPrediction(
    [createElement("h3", isolateText(file.name)), image],
    "Predicting. The first photo waits for the model to load…",
    async () => {
      const options = {
        method: "POST",
        body: file,
        headers: { "Content-Type": "application/octet-stream" },
        timeoutSeconds: UPLOAD_TIMEOUT_SECONDS,
      };
      return renderPhotoResult(await sendRequest("v1/predict", options));
    },
  );
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { item_name, ingredients, complete, description } = form.elements;
  const dish = {
    item_name: item_name.value,
    ingredients: splitList(ingredients.value),
    ingredients_complete: complete.checked,
    description: description.value,
  };
  // The fields may be collapsed, so the heading repeats every input of the prediction.
  const details = [dish.ingredients.join(", "), complete.checked && "complete list", dish.description]
    .filter(Boolean)
    .join(" · ");
  for (const input of [ingredients, complete, description]) staleInputs.add(input);
  const heading = [
    createElement("h3", isolateText(dish.item_name)),
    details && createElement("p.muted.small", isolateText(details)),
  ];
  showPrediction(heading, "Predicting…", async () => renderPrediction(await postJson("v1/predict", dish)));
});

// Editing the form invalidates the displayed prediction.
form.addEventListener("input", (event) => {
  if (event.target === fileInput) return;
  if (event.target === form.elements.item_name) resetStaleInputs();
  staleInputs.delete(event.target);
  latestRequestId++;
  setChildren(output);
});

/** The previous dish's list must not support a claim for the next dish. Visible text stays editable. */
function resetStaleInputs() {
  const { ingredients, complete, description } = form.elements;
  if (staleInputs.has(complete) || staleInputs.has(ingredients)) complete.checked = false;
  for (const input of [ingredients, description])
    if (staleInputs.has(input) && !extras.open) input.value = "";
  staleInputs.clear();
}

findElement("#try-choose").addEventListener("click", () => fileInput.click());
fileInput.addEventListener("change", () => {
  predictPhoto(fileInput.files[0]);
  fileInput.value = "";
});

const page = findElement("#live-page");
page.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  card.classList.add("dropping");
});
page.addEventListener("dragleave", () => card.classList.remove("dropping"));
page.addEventListener("drop", (event) => {
  card.classList.remove("dropping");
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  predictPhoto(event.dataTransfer.files[0]);
});
document.addEventListener("paste", (event) => {
  const [file] = event.clipboardData.files;
  const isTextInField =
    event.target.matches?.("input, textarea") && event.clipboardData.getData("text/plain");
  if (page.hidden || !file || isTextInField) return;
  // The default action fires `input`, which would discard the prediction.
  event.preventDefault();
  predictPhoto(file);
  card.scrollIntoView({ block: "nearest" });
});
