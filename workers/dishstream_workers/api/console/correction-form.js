// The form that corrects a dish's labels, shared by the Review and Dishes pages.

import { renderDietMark } from "./answers.js";
import {
  createAttributionFields,
  createChoice,
  createInput,
  renderKey,
  renderLabelledInput,
  renderShortcutButton,
} from "./controls.js";
import { createElement, findElement, setNote } from "./dom.js";
import { formatName, formatValue, splitList } from "./format.js";
import { ALLERGENS, BUILT_IN_LABELS, DIETS, describeLabel, findContradictions } from "./labels.js";

const DIET_CHOICES = [
  [false, "No", "warning"],
  [true, "Yes", "claim"],
];
const ALLERGEN_CHOICES = [
  [true, "Contains", "warning"],
  [false, "Free", "claim"],
];
const BOOLEAN_WORDS = new Map([
  ["yes", true],
  ["true", true],
  ["no", false],
  ["false", false],
]);

class FormError extends Error {}

export class CorrectionForm {
  #choices = new Map([
    ...DIETS.map((name) => [name, createChoice(name, DIET_CHOICES)]),
    ...ALLERGENS.map((name) => [name, createChoice(formatName(name), ALLERGEN_CHOICES)]),
  ]);
  #cuisineInput = createInput("c", "cuisine", "such as thai");
  #labelsInput = createInput("l", "others", "such as course=dessert, spicy=yes");
  #errorNote = createElement("p.note.error", { role: "alert", hidden: true });
  #savedLabels = {};
  #initialText = "";
  #onSubmit;
  attribution = createAttributionFields();

  /** `onSubmit` receives `labels`, `reviewer` and `reason`. `savedLabels` are the corrections in force. */
  constructor(savedLabels, onSubmit) {
    this.#onSubmit = onSubmit;
    this.#cuisineInput.setAttribute("list", "cuisines");
    const renderChoices = (title, names) => [
      createElement("h4", title),
      createElement(
        "div.choices",
        names.map((name) => this.#choices.get(name)),
      ),
    ];
    this.node = createElement(
      "div.answer-form",
      createElement(
        "details",
        createElement("summary", { ariaKeyShortcuts: "a" }, "Diets and allergens ", renderKey("a")),
        renderChoices("Allergens and foods", ALLERGENS),
        renderChoices("Suitable for", DIETS),
      ),
      createElement(
        "div.fields",
        renderLabelledInput("Cuisine", this.#cuisineInput),
        renderLabelledInput("Other labels", this.#labelsInput),
      ),
      this.attribution.node,
      this.#errorNote,
      createElement(
        "div.actions",
        renderShortcutButton("button.big", "v", () => this.#submit("veg"), renderDietMark("veg")),
        renderShortcutButton("button.big", "n", () => this.#submit("non_veg"), renderDietMark("non_veg")),
        renderShortcutButton("button.big", "s", () => this.#submit(), "Save labels only"),
      ),
      createElement("p.small.muted", "Egg counts as non-veg. Each button saves everything in this form."),
    );
    this.setSavedLabels(savedLabels);
  }

  get savedLabels() {
    return this.#savedLabels;
  }

  /** Resets the label controls to `savedLabels`. */
  setSavedLabels(savedLabels) {
    this.#savedLabels = savedLabels;
    for (const [name, choice] of this.#choices) choice.value = savedLabels[name] ?? null;
    this.#cuisineInput.value = savedLabels.cuisine ?? "";
    this.#labelsInput.value = this.#initialText = Object.entries(savedLabels)
      .filter(([name]) => name !== "cuisine" && !BUILT_IN_LABELS.includes(name))
      .map(([name, value]) => `${name}=${typeof value === "boolean" ? formatValue(value) : value}`)
      .join(", ");
    if ([...this.#choices.keys()].some((name) => name in savedLabels))
      findElement("details", this.node).open = true;
  }

  showError(message) {
    setNote(this.#errorNote, message);
    if (message) this.#errorNote.scrollIntoView({ block: "nearest" });
  }

  #submit(type) {
    try {
      const labels = this.#computeChanges(type);
      this.showError(null);
      this.#onSubmit({ labels, ...this.attribution.getValues() });
    } catch (error) {
      if (!(error instanceof FormError)) throw error;
      this.showError(error.message);
    }
  }

  /** Returns the labels that differ from the saved ones, so that the others keep their reviewer. */
  #computeChanges(type) {
    const saved = this.#savedLabels;
    const labels = { type: type ?? saved.type ?? null, cuisine: this.#cuisineInput.value.trim() || null };
    for (const [name, { value }] of this.#choices) labels[name] = value;
    for (const [name, value] of this.#readTypedLabels()) {
      if ((labels[name] ?? value) !== value && labels[name] !== saved[name])
        throw new FormError(`Not saved. The label “${formatName(name)}” has two different values.`);
      labels[name] = value;
    }
    const changes = Object.fromEntries(
      Object.keys({ ...labels, ...saved })
        .map((name) => [name, labels[name] ?? null])
        .filter(([name, value]) => value !== (saved[name] ?? null) || (name === "type" && type)),
    );
    for (const [claim, warning] of findContradictions(labels)) {
      if (claim in changes) {
        const [first, second] = [claim, warning].map((name) => describeLabel(name, labels[name]));
        throw new FormError(`Not saved. “${first}” contradicts “${second}”; change one of them.`);
      }
      // A new warning supersedes a saved claim.
      changes[claim] = null;
    }
    if (Object.keys(changes).length === 0) throw new FormError("Set a label, or choose Veg or Non-veg.");
    return changes;
  }

  #readTypedLabels() {
    // A saved value may contain a separator, so unedited text is not parsed.
    if (this.#labelsInput.value === this.#initialText)
      return Object.entries(this.#savedLabels).filter(
        ([name]) => name !== "cuisine" && !BUILT_IN_LABELS.includes(name),
      );
    return splitList(this.#labelsInput.value).map((text) => {
      const [name, value, ...remainder] = text.split(/\s*[=:]\s*/);
      if (!name || !value || remainder.length) throw new FormError("Write each other label as name=value.");
      return [name.toLowerCase().replaceAll(" ", "_"), BOOLEAN_WORDS.get(value.toLowerCase()) ?? value];
    });
  }
}

export function addCuisineSuggestion(value) {
  const list = findElement("#cuisines");
  if (value && ![...list.options].some((option) => option.value === value))
    list.append(createElement("option", { value }));
}
