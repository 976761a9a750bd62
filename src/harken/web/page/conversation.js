// The conversation panel: a queue of questions, their streamed answers and their evidence.

/** @import { MediaFile } from "./media-file.js" */
import {
  addSubmitListener,
  announceText,
  createElement,
  createSmallButton,
  createWarnings,
  formatError,
  formatTimestamp,
  getElement,
  getInput,
  setImageBlob,
} from "./dom.js";
import { createEntryButton, getSortedEntries } from "./entries.js";
import { seekPlayer } from "./player.js";
import { TaskRunner } from "./task-runner.js";

const MAX_HISTORY_TURNS = 200; // The server's limit on `history`.
const MAX_VISIBLE_ENTRIES = 6; // Heuristic. The remaining entries are behind an "N more" button.
const questionInput = getInput("question");
const turnList = getElement("turns");
const taskRunner = new TaskRunner(getElement("answer-progress"), questionInput);
/** @type {MediaFile} */
let currentMedia;
/** @type {Map<Turn, HTMLLIElement>} */
const itemsByTurn = new Map();

/** @param {Turn} turn */
const isPending = (turn) => !turn.answer && !turn.error;

/** @param {MediaFile} media Its stored conversation replaces the visible one. */
export function loadConversation(media) {
  unloadConversation();
  currentMedia = media;
  questionInput.value = media.state.draft;
  for (const turn of media.state.turns) {
    // A stored error can be the network error that leaving the page causes.
    if (!turn.answer) turn.error = "Not answered.";
    renderTurn(turn);
  }
  saveTurns();
  getElement("conversation").scrollTop = [...itemsByTurn.values()].at(-1)?.offsetTop ?? 0;
}

export function unloadConversation() {
  itemsByTurn.clear();
  turnList.replaceChildren();
  taskRunner.cancelTask();
}

function saveTurns() {
  Object.assign(currentMedia.state, { turns: [...itemsByTurn.keys()], draft: questionInput.value });
  currentMedia.saveState();
  getElement("suggestions").hidden = itemsByTurn.size > 0;
  getElement("reset-conversation").hidden = !itemsByTurn.size;
}

/** @param {Turn} turn Its answer has priority over its evidence and the panel's controls. */
function scrollToTurn(turn) {
  const item = itemsByTurn.get(turn);
  for (const element of [getElement("conversation-panel"), item, item?.children[1]]) {
    element?.scrollIntoView({ block: "nearest" });
  }
}

/** @param {string} question */
function submitQuestion(question) {
  const turn = { question };
  renderTurn(turn);
  saveTurns();
  if (taskRunner.isRunning) announceText("The question is queued.");
  else answerNextTurn();
  scrollToTurn(turn);
}

async function answerNextTurn() {
  const turns = [...itemsByTurn.keys()];
  const turn = turns.find(isPending);
  if (!turn || taskRunner.isRunning) return;
  const history = turns
    .flatMap(({ question, answer }) => (answer ? [{ question, answer: answer.answer }] : []))
    .slice(-MAX_HISTORY_TURNS);
  const paragraph = createElement("p", { className: "answer", dir: "auto" });
  renderTurn(turn, [paragraph]);
  const body = { question: turn.question, history };
  const result = await taskRunner.runTask("Answering", (task) =>
    currentMedia
      .runJob("ask", body, task, (chunk) => paragraph.append(chunk))
      .then(
        (/** @type {Answer} */ answer) => ({ answer }),
        (error) => ({ error: formatError(error) }),
      ),
  );
  if (!itemsByTurn.has(turn)) return;
  Object.assign(turn, result ?? { error: "Cancelled." });
  renderTurn(turn);
  saveTurns();
  const { answer, error = "" } = turn;
  announceText(
    answer ? [answer.answer, `${formatModalities(answer)}.`, ...answer.warnings].join(" ") : error,
  );
  answerNextTurn();
  scrollToTurn(turn);
}

/** @param {Turn} turn */
function renderTurn(turn, content = createTurnContent(turn)) {
  const item = itemsByTurn.get(turn) ?? turnList.appendChild(createElement("li"));
  itemsByTurn.set(turn, item);
  if (item.contains(document.activeElement)) questionInput.focus();
  item.replaceChildren(createElement("h3", { dir: "auto" }, turn.question), ...content);
}

/** @type {(turn: Turn) => HTMLElement[]} */
function createTurnContent(turn) {
  const { question, answer, error } = turn;
  if (answer) {
    const paragraph = createElement("p", { className: "answer", dir: "auto" }, answer.answer);
    return [paragraph, ...createWarnings(answer.warnings), createEvidenceGroup(answer)];
  }
  const removeTurn = () => {
    itemsByTurn.get(turn)?.remove();
    itemsByTurn.delete(turn);
    questionInput.focus();
  };
  const editButton = createSmallButton("Edit", () => {
    removeTurn();
    questionInput.value = `${questionInput.value} ${question}`.trim();
    saveTurns();
  });
  const retryButton = createSmallButton("Ask again", () => {
    removeTurn();
    submitQuestion(question);
  });
  return [
    createElement("p", { className: error ? "error" : "muted" }, error ?? "Queued."),
    createElement("div", { className: "buttons" }, ...(error ? [retryButton] : []), editButton),
  ];
}

/** @param {Answer} answer */
function formatModalities({ listened, looked }) {
  if (listened) return looked ? "Listened and looked" : "Listened";
  return looked ? "Looked" : "No evidence";
}

/** @param {Answer} answer */
function createEvidenceGroup(answer) {
  const buttons = getSortedEntries(answer).map((entry) => createEntryButton(entry));
  const group = createElement(
    "div",
    { className: "evidence", role: "group", ariaLabel: "Evidence" },
    createElement("p", { className: "modalities" }, formatModalities(answer)),
    ...buttons.slice(0, MAX_VISIBLE_ENTRIES),
  );
  const hiddenButtons = buttons.slice(MAX_VISIBLE_ENTRIES);
  if (hiddenButtons.length) {
    const expandButton = createSmallButton(`${hiddenButtons.length} more`, () => {
      expandButton.replaceWith(...hiddenButtons);
      hiddenButtons[0].focus();
    });
    group.append(expandButton);
  }
  if (answer.frames.length) {
    const frameButtons = answer.frames.map(createFrameButton);
    group.append(createElement("div", { className: "frames" }, ...frameButtons));
  }
  return group;
}

/** @param {number} time */
function createFrameButton(time) {
  const image = createElement("img", { alt: "Frame at" });
  currentMedia.fetchBlob(`frame?time=${time}`).then(
    (blob) => setImageBlob(image, blob),
    (error) => Object.assign(image, { alt: "Frame not loaded", title: formatError(error) }),
  );
  const button = createElement("button", { type: "button", onclick: () => seekPlayer(time) });
  button.append(image, " ", createElement("time", {}, formatTimestamp(time)));
  return button;
}

questionInput.oninput = saveTurns;

addSubmitListener("question-form", () => {
  const question = questionInput.value.trim();
  questionInput.value = "";
  if (question) submitQuestion(question);
  else questionInput.reportValidity();
});

for (const button of getElement("suggestions").querySelectorAll("button")) {
  button.onclick = () => {
    getElement("conversation").focus();
    submitQuestion(button.textContent);
  };
}

getElement("reset-conversation").onclick = () => {
  if (!confirm("Delete this conversation?")) return;
  unloadConversation();
  saveTurns();
  questionInput.focus();
};
