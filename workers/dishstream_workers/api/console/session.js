// State shared by all pages: the status header, the outage banner and the token dialog.

import { getJson, startPolling, tokenStore } from "./api.js";
import { findElement, setNote } from "./dom.js";
import { formatCount, formatDishCount, formatPlural } from "./format.js";

const ROLE_NAMES = {
  text: "text worker",
  vision: "vision worker",
  catalog: "catalog worker",
  learner: "learner",
  api: "API",
};
const STATE_DESCRIPTIONS = {
  starting: "is starting",
  loading: "is loading its model",
  joining: "is joining its consumer group",
  stalled: "has stalled; see its log",
  unreachable: "is unreachable; see its log",
};

const dialog = findElement("#token-dialog");
const form = findElement("form", dialog);
const tokenButton = findElement("#token-open");
let status = null;
let hasPromptedForToken = false;

startPolling(
  2,
  () => !dialog.open,
  async () => renderStatus(await getJson("v1/status")),
  renderConnectionState,
);

/** Prompts for the reviewer token and returns false if the current token lacks reviewer access. */
export function requireReviewerAccess() {
  if (status && !status.reviewer) promptForToken("This action requires the reviewer token.");
  return !status || status.reviewer;
}

function renderStatus(latestStatus) {
  status = latestStatus;
  const badge = findElement("#review-count");
  badge.hidden = status.reviews === 0;
  badge.textContent = formatCount(status.reviews);
  findElement("#held").hidden = !status.held;
  findElement("#serving").textContent =
    status.serving === null ? "No model is serving" : `Serving version ${status.serving}`;
  const { dishes, images } = status.backlog;
  const backlogTexts = [dishes && formatDishCount(dishes), images && formatPlural(images, "photo")];
  findElement("#backlog").textContent =
    dishes || images ? `Waiting: ${backlogTexts.filter(Boolean).join(" and ")}` : "Nothing is waiting";
  const unhealthyRoles = Object.entries(status.troubles).filter(([role]) => role !== "vision" || images > 0);
  setNote(
    findElement("#health-warning"),
    unhealthyRoles
      .map(([role, state]) => `The ${ROLE_NAMES[role]} ${STATE_DESCRIPTIONS[state] ?? state}.`)
      .join(" "),
  );
  tokenButton.hidden = status.reviewer && !tokenStore.get();
  tokenButton.textContent = status.reviewer ? "Forget token" : "Reviewer token";
}

function renderConnectionState(error) {
  const isUnauthorized = error?.status === 401;
  document.body.classList.toggle("locked", isUnauthorized);
  document.body.classList.toggle("stale", Boolean(error));
  const message = isUnauthorized
    ? "This server requires a token."
    : error && `${error.message}. The displayed data may be stale; retrying.`;
  setNote(findElement("#outage"), message);
  if (!isUnauthorized) return;
  status = null;
  tokenButton.hidden = false;
  tokenButton.textContent = "Enter token";
  if (!hasPromptedForToken) promptForToken(tokenStore.get() && "The token is no longer valid.");
}

function promptForToken(reason) {
  hasPromptedForToken = true;
  form.reset();
  setNote(findElement(".note", dialog), reason);
  dialog.showModal();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const previousToken = tokenStore.get();
  tokenStore.set(form.elements.token.value.trim());
  try {
    const latestStatus = await getJson("v1/status");
    if (status && !latestStatus.reviewer) throw new Error("The token is not the reviewer token.");
    renderStatus(latestStatus);
    dialog.close();
    document.dispatchEvent(new Event("tokenchange"));
  } catch (error) {
    if (previousToken) tokenStore.set(previousToken);
    else tokenStore.clear();
    setNote(findElement(".note", dialog), error.status === 401 ? "The token is invalid." : error.message);
    form.elements.token.select();
  }
});
form.elements.cancel.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => form.reset());

tokenButton.addEventListener("click", () => {
  if (!status?.reviewer) return promptForToken();
  tokenStore.clear();
  location.reload();
});
