// The built-in labels, and their descriptions.

import { formatName, formatValue } from "./format.js";

export const DIETS = ["vegetarian", "vegan", "pescatarian", "jain"];
// The labels for which true means "contains".
export const ALLERGENS = [
  "egg",
  "dairy",
  "fish",
  "shellfish",
  "crustacean",
  "mollusc",
  "wheat",
  "gluten",
  "soy",
  "peanut",
  "tree_nut",
  "sesame",
  "mustard",
  "celery",
  "sulphite",
  "lupin",
  "pork",
  "beef",
  "alcohol",
];
export const BUILT_IN_LABELS = ["type", ...DIETS, ...ALLERGENS];

const FLESH = ["fish", "shellfish", "crustacean", "mollusc", "pork", "beef"];
// By claim, the labels whose warning rules it out. The server checks only within one correction.
const EXCLUDING_LABELS = {
  type: [...FLESH, "egg", "vegetarian", "pescatarian"],
  vegetarian: [...FLESH, "pescatarian"],
  vegan: [...FLESH, "egg", "dairy", "type", "vegetarian", "pescatarian"],
  pescatarian: ["pork", "beef"],
  jain: [...FLESH, "egg", "alcohol", "type", "vegetarian", "pescatarian"],
  shellfish: ["crustacean", "mollusc"],
  gluten: ["wheat"],
};

/** Whether `value` is veg, a diet that holds, or the absence of an allergen. */
const isClaim = (name, value) =>
  BUILT_IN_LABELS.includes(name) && value === (name === "type" ? "veg" : DIETS.includes(name));

export const isWarning = (name, value) =>
  BUILT_IN_LABELS.includes(name) && (value ?? null) !== null && !isClaim(name, value);

/** Returns a [claim name, warning name] pair for each claim in `labels` that a warning in it rules out. */
export const findContradictions = (labels) =>
  Object.entries(EXCLUDING_LABELS).flatMap(([claim, names]) => {
    const warning = isClaim(claim, labels[claim]) && names.find((name) => isWarning(name, labels[name]));
    return warning ? [[claim, warning]] : [];
  });

/** Returns a phrase such as "contains egg", "free of soy", "not vegan" or "cuisine: thai". */
export function describeLabel(name, value) {
  if (value === null) return `${formatName(name)}: not sure`;
  if (name === "type") return formatValue(value);
  if (DIETS.includes(name)) return value ? name : `not ${name}`;
  if (ALLERGENS.includes(name)) return `${value ? "contains" : "free of"} ${formatName(name)}`;
  return `${formatName(name)}: ${formatValue(value)}`;
}

/** Describes the labels of a correction or a record. A null value is a withdrawal. */
export const describeLabels = (labels) =>
  Object.entries(labels)
    .map(([name, value]) => (value === null ? `${formatName(name)} withdrawn` : describeLabel(name, value)))
    .join(", ");
