// The API key, which comes from the URL's fragment or from a dialog.

import { getElement, getInput, getTypedElement, waitForEvent } from "./dom.js";

const dialog = getTypedElement("key-dialog", HTMLDialogElement);
/** @type {Promise<boolean> | null} */
let pendingPrompt = null;

/** Store the key of the URL that the server printed, and remove it from the address bar. */
function storeKeyFromUrl() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  sessionStorage.setItem("key", key);
  history.replaceState(null, "", location.pathname + location.search);
  // The URL was pasted into an open tab, whose requests wait for a key or have failed without one.
  if (dialog.open || !getElement("enter-key").hidden) location.reload();
}

storeKeyFromUrl();
addEventListener("hashchange", storeKeyFromUrl);

/** @returns {Record<string, string>} */
export function getAuthorizationHeaders() {
  const key = sessionStorage.getItem("key");
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/** Resolve to whether a key was submitted. Concurrent callers share one dialog. */
export function promptForKey() {
  pendingPrompt ??= showKeyDialog();
  return pendingPrompt;
}

async function showKeyDialog() {
  getElement("key-error").textContent = sessionStorage.getItem("key") ? "That key is wrong." : "";
  sessionStorage.removeItem("key");
  dialog.returnValue = "";
  dialog.showModal();
  await waitForEvent(dialog, "close");
  const isSubmitted = Boolean(dialog.returnValue);
  if (isSubmitted) sessionStorage.setItem("key", getInput("key").value);
  getInput("key").value = "";
  getElement("enter-key").hidden = isSubmitted;
  pendingPrompt = null;
  return isSubmitted;
}

getElement("dismiss-key").onclick = () => dialog.close("");
