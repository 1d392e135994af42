// The confirmation dialog.

import { notifyDataChange } from "./api.js";
import { findElement, setChildren, setNote } from "./dom.js";
import { requireReviewerAccess } from "./session.js";

const dialog = findElement("#confirm-dialog");
const confirmButton = findElement("[name=confirm]", dialog);

/** Runs `applyChange` if the reviewer confirms. `fields` is an optional node with further inputs. */
export function confirmChange(title, description, confirmLabel, applyChange, fields = null) {
  if (!requireReviewerAccess()) return;
  setChildren(findElement("h2", dialog), title);
  setChildren(findElement("p", dialog), description);
  setChildren(findElement(".dialog-fields", dialog), fields);
  setNote(findElement(".note", dialog), null);
  confirmButton.textContent = confirmLabel;
  confirmButton.onclick = async () => {
    confirmButton.disabled = true;
    await applyChange().then(
      () => dialog.close(),
      (error) => setNote(findElement(".note", dialog), error.message),
    );
    confirmButton.disabled = false;
    notifyDataChange();
  };
  dialog.showModal();
}

findElement("[name=cancel]", dialog).addEventListener("click", () => dialog.close());
