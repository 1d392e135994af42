// Renders a dish's record as its publisher sent it, and its photo.

import { renderField } from "./answers.js";
import { appendQuery, sendRequest } from "./api.js";
import { createElement, isolateText } from "./dom.js";
import { describeLabels } from "./labels.js";

export const renderDishLink = (id, ...label) =>
  createElement("a.dish-link", { href: appendQuery("#dishes", { id }) }, label);

/** Returns the non-empty fields of `dish` as text, by title. A stored record omits its default values. */
export function getRecordTexts(dish) {
  const texts = {
    Description: dish.description,
    Section: dish.section,
    [dish.ingredients_complete ? "All ingredients" : "Ingredients"]: dish.ingredients?.join(", "),
    "Declared allergens": dish.allergens?.join(", "),
    "Declared traces": dish.may_contain?.join(", "),
    Options: dish.options?.map(({ name }) => name).join(", "),
    "Not read": dish.unread?.join("; "),
    "The feed says": describeLabels(dish.labels ?? {}),
  };
  return Object.fromEntries(Object.entries(texts).filter(([, text]) => text));
}

export const renderRecordFields = (dish, ...extraFields) =>
  createElement(
    "dl.field-list",
    Object.entries(getRecordTexts(dish)).map(([title, text]) => renderField(title, isolateText(text))),
    extraFields,
  );

export function renderPhoto(path) {
  const container = createElement("div.photo-frame", createElement("p.muted.small", "Loading the photo…"));
  sendRequest(path, { bodyType: "blob" })
    .then((blob) => {
      const image = createElement("img.photo", { src: URL.createObjectURL(blob), alt: "The dish's photo" });
      image.onload = () => URL.revokeObjectURL(image.src);
      container.replaceChildren(image);
    })
    .catch((error) =>
      container.replaceChildren(
        createElement("p.muted.small", `The photo cannot be shown. ${error.message}`),
      ),
    );
  return container;
}
