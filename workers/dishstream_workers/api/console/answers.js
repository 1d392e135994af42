// Renders predictions. Only `value` produces a mark or a claim; `best` is rendered only as a guess.

import { createElement, isolateText } from "./dom.js";
import { formatProbability, formatValue, formatName } from "./format.js";
import { ALLERGENS, BUILT_IN_LABELS, DIETS } from "./labels.js";
import { renderWithheldReason } from "./withheld.js";

const DIET_MARK_LABELS = { veg: "Veg", non_veg: "Non-veg", unsure: "Not sure" };

/** For accessibility, the marks differ in shape, colour and text. */
export function renderDietMark(value) {
  const className = value === "veg" || value === "non_veg" ? value : "unsure";
  return createElement(
    `span.diet.${className}`,
    createElement("span.mark", { ariaHidden: "true" }),
    DIET_MARK_LABELS[className],
  );
}

/** Returns [name, answer] pairs for the user-defined labels, such as cuisine. */
export const getCustomLabels = (prediction) =>
  Object.entries(prediction.labels).filter(([name]) => !BUILT_IN_LABELS.includes(name));

const isTrace = (answer) => answer.value === null && answer.withheld?.reason === "may_contain";

/** Partitions the built-in labels other than `type` into lists of [name, answer] pairs. */
function groupAnswers(labels) {
  const select = (names, predicate) =>
    names.filter((name) => labels[name] && predicate(labels[name])).map((name) => [name, labels[name]]);
  const isUnknown = (answer) => answer.value === null && !isTrace(answer);
  return {
    suitable: select(DIETS, ({ value }) => value === true),
    unsuitable: select(DIETS, ({ value }) => value === false),
    unknownDiets: select(DIETS, ({ value }) => value === null),
    contains: select(ALLERGENS, ({ value }) => value === true),
    traces: select(ALLERGENS, isTrace),
    likely: select(ALLERGENS, (answer) => isUnknown(answer) && answer.best === true),
    unknownAllergens: select(ALLERGENS, (answer) => isUnknown(answer) && answer.best !== true),
    free: select(ALLERGENS, ({ value }) => value === false),
  };
}

export function renderPrediction(prediction) {
  const { type } = prediction.labels;
  const groups = groupAnswers(prediction.labels);
  const renderChipField = (title, className, pairs, ...suffix) =>
    pairs.length > 0 && renderField(title, renderChips(className, pairs), suffix);
  const renderNullField = (title, className, pairs) =>
    pairs.length > 0 && renderField(title, renderNullAnswers(className, pairs));
  return createElement(
    "div.answer",
    type &&
      createElement(
        "div.verdict",
        renderDietMark(type.value),
        type.withheld && createElement("p.withheld", renderWithheldReason(type.withheld)),
        createElement("p", renderExplanation(type)),
      ),
    prediction.novel &&
      createElement("p.note.warning", "This dish is unlike anything that the model has learned."),
    createElement(
      "dl.field-list",
      renderChipField("Contains", "contains", groups.contains),
      renderChipField(
        "May contain",
        "traces",
        groups.traces,
        createElement("p.small.muted", renderWithheldReason({ reason: "may_contain" })),
      ),
      renderNullField("Likely contains", "likely", groups.likely),
      renderNullField("Not ruled out", "", groups.unknownAllergens),
      renderChipField("Free of", "free", groups.free),
      renderChipField("Suitable for", "free", groups.suitable),
      renderChipField("Not suitable for", "unsuitable", groups.unsuitable),
      renderNullField("Diet not sure", "", groups.unknownDiets),
      getCustomLabels(prediction).map(([name, answer]) => renderCustomLabel(name, answer)),
      prediction.options && renderField("Options", prediction.options.map(renderOption)),
    ),
    "model_version" in prediction && createElement("p.small.muted", `Version ${prediction.model_version}`),
  );
}

/** Renders the warnings among `labels` on one line. The absence of a warning is not a claim. */
export function renderWarnings(labels) {
  const { contains, traces, likely } = groupAnswers(labels);
  const renderGroup = (className, prefix, pairs) =>
    pairs.map(([name]) => createElement(`span.chip.${className}`, prefix, formatName(name)));
  return [
    renderGroup("contains", "", contains),
    renderGroup("traces", "may contain ", traces),
    renderGroup("likely", "likely ", likely),
  ];
}

function renderOption({ name, labels }) {
  const details = createElement(
    "details.option",
    createElement(
      "summary",
      createElement("strong", isolateText(name)),
      " ",
      labels.type && renderDietMark(labels.type.value),
      " ",
      renderWarnings(labels),
    ),
  );
  details.addEventListener("toggle", () => details.append(renderPrediction({ labels })), { once: true });
  return details;
}

/** Groups null answers by their cause. Without `className`, the names are plain text. */
function renderNullAnswers(className, pairs) {
  const pairsByCause = Map.groupBy(pairs, ([, { withheld }]) => JSON.stringify(withheld));
  return [...pairsByCause.values()].map((group) => {
    const { withheld } = group[0][1];
    return createElement(
      "div.null-group",
      className ? renderChips(className, group) : group.map(([name]) => formatName(name)).join(", "),
      withheld && createElement("p.small.muted", renderWithheldReason(withheld)),
    );
  });
}

export function renderPhotoResult(result) {
  const rows = result.ingredients.map(({ name, p }) =>
    createElement(
      "li",
      isolateText(name),
      createElement("meter", { value: p, ariaLabel: name }),
      createElement("span.muted", formatProbability(p)),
    ),
  );
  return createElement(
    "div.answer",
    result.conflict && createElement("p.note.error", "The photo shows meat, yet the dish is said to be veg."),
    !result.food && createElement("p.note.warning", "This does not look like food."),
    result.food &&
      (rows.length
        ? createElement("ul.ingredient-scores", rows)
        : createElement("p", "No ingredient could be named with confidence.")),
    createElement(
      "p.small.muted",
      `A photo never shows that a dish is veg or free of anything. Version ${result.model_version}`,
    ),
  );
}

export const renderField = (title, ...content) =>
  createElement("div", createElement("dt", title), createElement("dd", content));

const renderCustomLabel = (name, answer) =>
  renderField(
    isolateText(formatName(name)),
    createElement(
      answer.value === null ? "span.null-value" : "strong",
      isolateText(formatValue(answer.value)),
    ),
    createElement("span.muted", " · ", renderExplanation(answer)),
    answer.withheld && createElement("p.small.muted", renderWithheldReason(answer.withheld)),
  );

const renderChips = (className, pairs) =>
  pairs.map(([name, answer]) => {
    const evidenceWords = answer.because.filter((word) => word.toLowerCase() !== formatName(name));
    const evidence = answer.corrected ? "reviewer" : className === "contains" && evidenceWords.join(", ");
    return createElement(
      `span.chip.${className}`,
      { title: createElement("p", renderExplanation(answer)).textContent },
      formatName(name),
      evidence && createElement("span.muted", " · ", isolateText(evidence)),
    );
  });

function renderExplanation(answer) {
  if (answer.corrected) return "set by a reviewer";
  const evidence = answer.because.length > 0 && [
    ", because of ",
    answer.because.map((word, index) => [index > 0 && " ", createElement("mark", isolateText(word))]),
  ];
  if (answer.value !== null) return [`${formatProbability(answer.p)} sure`, evidence];
  return [
    "only a guess, not to act on: ",
    isolateText(formatValue(answer.best)),
    ` (${formatProbability(answer.p)})`,
    evidence,
  ];
}
