// Form controls. A control declares its shortcut in `aria-keyshortcuts`.

import { createElement, renderButton } from "./dom.js";

const REVIEWER_STORAGE_KEY = "dishstream-reviewer";

export const renderShortcutButton = (selector, key, onclick, ...label) =>
  Object.assign(renderButton(selector, onclick, label, renderKey(key)), { ariaKeyShortcuts: key });

export const renderKey = (key) => createElement("kbd", { ariaHidden: "true" }, key);

export const createInput = (key, name, placeholder) =>
  createElement("input", { name, placeholder, ariaKeyShortcuts: key, autocomplete: "off", dir: "auto" });

export const renderLabelledInput = (title, input) =>
  createElement(
    "label",
    createElement("span", title, input.ariaKeyShortcuts && [" ", renderKey(input.ariaKeyShortcuts)]),
    input,
  );

/**
 * A row of toggle buttons, of which at most one is pressed. Unlike a <select>, it ignores letter keys.
 * `choices` holds [value, text, class name] triples. The node's `value` is null if none is pressed.
 */
export function createChoice(title, choices) {
  let selectedValue = null;
  const buttons = choices.map(([value, text, className]) =>
    renderButton(`button.${className}`, () => selectValue(selectedValue === value ? null : value), text),
  );
  function selectValue(value) {
    selectedValue = value;
    buttons.forEach((button, index) => (button.ariaPressed = String(choices[index][0] === value)));
  }
  selectValue(null);
  const node = createElement(
    "div.choice",
    { role: "group", ariaLabel: title },
    createElement("span", title),
    buttons,
  );
  return Object.defineProperty(node, "value", { get: () => selectedValue, set: selectValue });
}

/** The reviewer's name, which this browser stores, and the reason for one change. */
export function createAttributionFields() {
  const reviewerInput = Object.assign(createInput(null, "reviewer", ""), {
    value: localStorage.getItem(REVIEWER_STORAGE_KEY) ?? "",
    maxLength: 100,
  });
  const reasonInput = createInput("r", "reason", "such as confirmed by the chef");
  reviewerInput.oninput = () => localStorage.setItem(REVIEWER_STORAGE_KEY, reviewerInput.value);
  return {
    node: createElement(
      "div.fields",
      renderLabelledInput("Your name", reviewerInput),
      renderLabelledInput("Reason", reasonInput),
    ),
    getValues: () => ({ reviewer: reviewerInput.value.trim(), reason: reasonInput.value.trim() }),
    loadReviewer: () => (reviewerInput.value = localStorage.getItem(REVIEWER_STORAGE_KEY) ?? ""),
  };
}
