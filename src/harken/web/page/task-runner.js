// Runs one asynchronous task at a time, with a progress bar, a Cancel button and an error message.

import {
  announceText,
  createElement,
  createSmallButton,
  formatError,
  revealElement,
  showMessage,
} from "./dom.js";

export class TaskRunner {
  /** @type {AbortController | null} */
  #abortController = null;
  #stageLabel = createElement("span");
  #progressBar = createElement("progress");
  #progressRow = createElement("div", { className: "progress-row", hidden: true });
  #errorMessage = createElement("p", { className: "error", role: "alert" });
  #cancelButton = createSmallButton("Cancel", () => {
    this.cancelTask();
    announceText("Cancelled.");
  });
  #fallbackFocusTarget;

  /**
   * @param {HTMLElement} container
   * @param {HTMLElement} fallbackFocusTarget Focused if the Cancel button is hidden while focused.
   */
  constructor(container, fallbackFocusTarget) {
    this.#fallbackFocusTarget = fallbackFocusTarget;
    this.#progressRow.append(this.#stageLabel, this.#progressBar, this.#cancelButton);
    container.append(this.#progressRow, this.#errorMessage);
  }

  get isRunning() {
    return this.#abortController !== null;
  }

  /**
   * Cancel the current task, and run another. Resolve to undefined if it fails or is cancelled.
   * @template T
   * @param {string} title
   * @param {(task: Task) => Promise<T>} taskFunction
   * @returns {Promise<T | undefined>}
   */
  async runTask(title, taskFunction) {
    this.cancelTask();
    this.#abortController = new AbortController();
    const { signal } = this.#abortController;
    /** @type {Task["reportProgress"]} */
    const reportProgress = (stage, fraction) => {
      if (signal.aborted) return;
      const label = { Working: title, Waiting: "Waiting for other work" }[stage] ?? stage;
      this.#stageLabel.textContent = this.#progressBar.ariaLabel = label;
      if (Number.isFinite(fraction)) this.#progressBar.value = Number(fraction);
      else this.#progressBar.removeAttribute("value");
    };
    this.#cancelButton.ariaLabel = `Cancel ${title.toLowerCase()}`;
    this.#progressRow.hidden = false;
    reportProgress("Working");
    revealElement(this.#progressRow);
    try {
      const result = await taskFunction({ signal, reportProgress });
      if (signal.aborted) return undefined;
      this.#finishTask();
      return result;
    } catch (error) {
      if (signal.aborted) return undefined;
      this.#finishTask();
      showMessage(this.#errorMessage, formatError(error));
      return undefined;
    }
  }

  cancelTask() {
    this.#abortController?.abort();
    this.#errorMessage.textContent = "";
    this.#finishTask();
  }

  #finishTask() {
    if (document.activeElement === this.#cancelButton) this.#fallbackFocusTarget.focus();
    this.#abortController = null;
    this.#progressRow.hidden = true;
  }
}
