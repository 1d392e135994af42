// Describes why a value is null.

import { appendQuery } from "./api.js";
import { createElement, isolateText } from "./dom.js";
import { formatName } from "./format.js";

const DESCRIPTIONS_BY_REASON = new Map([
  ["may_contain", "The publisher warns of traces"],
  ["unknown_term", "A word is not known"],
  ["incomplete_ingredients", "There is no complete ingredient list"],
  ["unknown_composition", "An ingredient does not list its parts"],
  ["possible_ingredient", "It depends on the recipe"],
  ["mention", "It is mentioned, but not promised for the whole dish"],
  ["unclear_declaration", "An allergen code or mark was not understood"],
  ["unread_field", "Part of the record could not be read"],
  ["no_food", "No known food is named"],
  ["contradicting_label", "One of the feed's labels suggests otherwise"],
  ["option", "This option could change the answer"],
  ["low_confidence", "The model is not confident enough"],
  ["photo_conflict", "The photo seems to show meat"],
  ["unverified_record", "The dish's current record could not be verified"],
  ["refuted_source", "Spot checks found too many wrong claims for this source"],
]);

export const describeWithheldReason = (reason) => DESCRIPTIONS_BY_REASON.get(reason) ?? formatName(reason);

/** An unknown term links to its review. */
export function renderWithheldReason({ reason, terms = [] }) {
  const renderTerm = (term) =>
    reason === "unknown_term"
      ? createElement("a", { href: appendQuery("#terms", { term }), title: "Define it" }, isolateText(term))
      : isolateText(term);
  return [
    describeWithheldReason(reason),
    terms.map((term, index) => [index ? ", " : ": ", createElement("q", renderTerm(term))]),
  ];
}
