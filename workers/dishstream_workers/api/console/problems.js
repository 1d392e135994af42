// Converts the API's error responses to messages for reviewers.

const MESSAGES_BY_REASON = new Map([
  ["stale_record", "The dish has changed since it was loaded. Check its current record, then answer again."],
  ["delisted", "The dish is no longer listed."],
  ["reviewer_only", "This action requires the reviewer token."],
  ["busy", "The server is busy. Try again in a moment."],
  ["internal", "The server failed. Try again, and report it to the operator if it fails again."],
]);
const FIELD_NAMES = {
  item_name: "The dish name",
  ingredients: "The ingredient list",
  description: "The description",
  reviewer: "Your name",
  reason: "The reason",
  source: "The source",
  labels: "A label",
};
const FIELD_PATTERN = new RegExp(`^(${Object.keys(FIELD_NAMES).join("|")})(\\.[^:]*)?: (.*)`, "s");

export function describeProblem({ reason, detail }) {
  if (MESSAGES_BY_REASON.has(reason)) return MESSAGES_BY_REASON.get(reason);
  if (reason === "unavailable") return `Part of the service is not available yet (${detail}).`;
  const [, field, , message] = detail.match(FIELD_PATTERN) ?? [];
  if (!field) return detail;
  const [, maximum, unit] = message.match(/at most ([\d,]+) (characters|items)/) ?? [];
  if (maximum) return `${FIELD_NAMES[field]} is too long: the maximum is ${maximum} ${unit}.`;
  if (/at least 1 character|Field required|blank|empty/.test(message))
    return `${FIELD_NAMES[field]} is missing.`;
  return `${FIELD_NAMES[field]} is not valid: ${message}`;
}
