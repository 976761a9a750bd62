// The server's --library directory: its files, its index, and paged search results.

import { createPostOptions, fetchBlob, fetchJson, isNotFound, runJob } from "./api.js";
import {
  addSubmitListener,
  announceText,
  createElement,
  createSmallButton,
  downloadBlob,
  enableRovingTabindex,
  formatCount,
  formatTimestamp,
  getElement,
  getFileStem,
  getInput,
  getTypedElement,
  revealElement,
  setImageBlob,
  setListRows,
} from "./dom.js";
import { createStaleError, MediaFile } from "./media-file.js";
import { TaskRunner } from "./task-runner.js";
import { getUrlParameter, pushUrlParameters } from "./url-state.js";

const MAX_RESULT_COUNT = 100; // The server's limit on `top`.
const MAX_CLIP_SECONDS = 300; // The server's limit on a clip.
// The remaining values are heuristic.
const PAGE_SIZE = 12;
const CLIP_MARGIN_SECONDS = 1;
const THUMBNAIL_SECONDS = 1; // Many videos start with a black frame.
const MODALITY_PREFIXES = { sound: "Heard", speech: "Said", visual: "Seen", ocr: "On screen" };

const resultList = getElement("moments");
const queryInput = getInput("query");
const modalitySelect = getTypedElement("modality", HTMLSelectElement);
/** @param {string} id */
const createRunner = (id) => new TaskRunner(getElement(id), queryInput);
const runners = {
  list: createRunner("search-progress"),
  index: createRunner("search-progress"),
  open: createRunner("result-progress"),
  clip: createRunner("result-progress"),
};
/** @type {(media: MediaFile, time?: number) => void} */
let onMediaOpened;
/** @type {{ query: string, found: Found } | null} */
let lastSearch = null;
let thumbnailController = new AbortController();

const getPageIndex = () => Math.max(Number.parseInt(getUrlParameter("page"), 10) - 1, 0) || 0;

/** @type {(libraryName: string, listener: typeof onMediaOpened) => void} */
export function enableLibrary(libraryName, listener) {
  onMediaOpened = listener;
  getElement("library-name").textContent = libraryName;
  getElement("library").hidden = false;
}

/** Show the page of files or search results that the URL describes. */
export async function loadLibraryPage() {
  const [query, offset] = [getUrlParameter("query"), getPageIndex() * PAGE_SIZE];
  queryInput.value = query;
  modalitySelect.value = getUrlParameter("modality");
  const page = await runners.list.runTask(query ? "Searching" : "Listing files", (task) =>
    query ? fetchMomentPage(query, offset, task) : fetchFilePage(offset, task),
  );
  if (!page) return;
  thumbnailController.abort();
  thumbnailController = new AbortController();
  runners.open.cancelTask();
  setListRows(resultList, page.createRows());
  resultList.ariaLabel = query ? "Matching moments, best first" : "Files";
  getElement("modality-filter").hidden = !query;
  getElement("search-summary").textContent = page.summary;
  if (query) announceText(page.summary);
  showProblems(page.problems);
  const pageCount = Math.ceil(page.total / PAGE_SIZE);
  getElement("pager").hidden = pageCount < 2 && !offset;
  getElement("page-number").textContent = `Page ${getPageIndex() + 1} of ${pageCount}`;
  getElement("previous-page").ariaDisabled = String(!offset);
  getElement("next-page").ariaDisabled = String(offset + PAGE_SIZE >= page.total);
  revealElement(getElement("library"));
}

/**
 * @typedef {{ total: number, summary: string, problems?: Problems, createRows(): HTMLButtonElement[][] }} Page
 */

/** @type {(offset: number, task: Task) => Promise<Page>} */
async function fetchFilePage(offset, { signal }) {
  /** @type {{ total: number, files: LibraryFile[] }} */
  const { total, files } = await fetchJson(`v1/library/files?offset=${offset}&limit=${PAGE_SIZE}`, {
    signal,
  });
  const advice = total ? "" : " Check that the library's drive is connected.";
  const createRows = () => files.map((file) => [createResultButton(file)]);
  return { total, createRows, summary: `${formatCount(total, "file")}.${advice}` };
}

/** @type {(query: string, offset: number, task: Task) => Promise<Page>} */
async function fetchMomentPage(query, offset, task) {
  if (lastSearch?.query !== query) {
    const body = { query, top: MAX_RESULT_COUNT };
    lastSearch = { query, found: await runJob("v1/find", body, suppressPerFileProgress(task)) };
  }
  const { found } = lastSearch;
  const modality = modalitySelect.value;
  const moments = found.moments.filter((moment) => !modality || moment.modality === modality);
  const createRows = () => moments.slice(offset, offset + PAGE_SIZE).map(createMomentRow);
  const summary = summarizeSearch(found, modality ? moments.length : null);
  return { total: moments.length, createRows, summary, problems: found };
}

/** @type {(found: Found, filteredCount: number | null) => string} */
function summarizeSearch({ moments, failures }, filteredCount) {
  const count = formatCount(moments.length, "moment");
  const sentences = [
    (moments[0]?.low_confidence ?? !failures.length) && "No good match.",
    moments.length &&
      (moments.length < MAX_RESULT_COUNT ? `${count} found.` : `The best ${count}.`),
    moments.length && filteredCount !== null && `${filteredCount} of this kind.`,
    failures.length && "The search was incomplete.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @type {(file: LibraryFile, time?: number, content?: (Node | string)[]) => HTMLButtonElement} */
function createResultButton(file, time, content = []) {
  const thumbnail = createElement("img", { alt: "" });
  const frame = createElement("span", { className: "thumbnail", ariaHidden: "true" }, thumbnail);
  const path = `v1/media/${file.id}/frame?time=${time ?? THUMBNAIL_SECONDS}`;
  fetchBlob(path, { signal: thumbnailController.signal }).then(
    (blob) => setImageBlob(thumbnail, blob),
    () => frame.replaceChildren("No picture"),
  );
  const onclick = async () => {
    const media = await runners.open.runTask("Opening", () => MediaFile.openLibraryFile(file));
    if (media) onMediaOpened(media, time);
  };
  const name = createElement(content.length ? "small" : "span", { dir: "auto" }, file.name);
  const label = createElement("span", {}, ...content, " ", name);
  return createElement("button", { type: "button", className: "result", onclick }, frame, label);
}

/** @param {Moment} moment */
function createMomentRow(moment) {
  const timestamp = formatTimestamp(moment.start);
  const button = createResultButton({ id: moment.id, name: moment.media }, moment.start, [
    createElement("time", {}, timestamp),
    ` ${MODALITY_PREFIXES[moment.modality]}: `,
    createElement("span", { dir: "auto" }, moment.text),
    " ",
    moment.low_confidence ? createElement("mark", {}, "low confidence") : "",
  ]);
  const clipButton = createSmallButton("Clip", () => downloadClip(moment));
  clipButton.ariaLabel = clipButton.title = `Download the clip at ${timestamp}`;
  return [button, clipButton];
}

/** @param {Moment} moment */
async function downloadClip(moment) {
  const start = Math.max(Math.floor(moment.start - CLIP_MARGIN_SECONDS), 0);
  const end = Math.min(moment.end + CLIP_MARGIN_SECONDS, start + MAX_CLIP_SECONDS);
  const clip = await runners.clip.runTask("Cutting the clip", (task) =>
    fetchBlob(`v1/media/${moment.id}/clip`, createPostOptions({ start, end }, task)).catch(
      (error) => {
        throw isNotFound(error) ? createStaleError(moment.media) : error;
      },
    ),
  );
  if (clip) downloadBlob(clip, `${getFileStem(moment.media)} ${start}s.mp4`);
}

/**
 * Return a task that ignores the stages of individual files, which would reset the bar.
 * @type {(task: Task) => Task}
 */
function suppressPerFileProgress({ signal, reportProgress }) {
  let isIndexing = false;
  return {
    signal,
    reportProgress(stage, fraction) {
      isIndexing ||= stage === "New files";
      if (stage === "New files") reportProgress("Indexing new files", fraction);
      else if (!isIndexing) reportProgress(stage, fraction);
    },
  };
}

/** @param {Problems} problems */
function showProblems({ failures, warnings } = { failures: [], warnings: [] }) {
  const details = getTypedElement("search-omissions", HTMLDetailsElement);
  const [summary, list] = details.children;
  const messages = [...failures.map(({ error }) => error), ...warnings];
  details.hidden = !messages.length;
  details.open = failures.length > 0;
  summary.textContent = `Not searched, in whole or in part (${messages.length})`;
  list.replaceChildren(...messages.map((message) => createElement("li", {}, message)));
}

/** @param {Record<string, string>} parameters */
function navigateLibrary(parameters) {
  pushUrlParameters({ page: "", ...parameters });
  loadLibraryPage();
}

enableRovingTabindex(resultList);

addSubmitListener("search-form", () => {
  lastSearch = null;
  navigateLibrary({ query: queryInput.value.trim() });
});

modalitySelect.onchange = () => navigateLibrary({ modality: modalitySelect.value });
getElement("browse-library").onclick = () => navigateLibrary({ query: "", modality: "" });

for (const [id, step] of Object.entries({ "previous-page": -1, "next-page": 1 })) {
  getElement(id).onclick = () => {
    // Unlike `disabled`, `aria-disabled` keeps the focus on the last page.
    if (getElement(id).ariaDisabled === "true") return;
    navigateLibrary({ page: String(getPageIndex() + 1 + step) });
  };
}

getElement("update-index").onclick = async () => {
  /** @type {IndexReport | undefined} */
  const report = await runners.index.runTask("Indexing", (task) =>
    runJob("v1/index", {}, suppressPerFileProgress(task)),
  );
  if (!report) return;
  const { indexed, unchanged, removed } = report;
  const summary = `${formatCount(indexed, "file")} indexed, ${unchanged} unchanged, ${removed} removed.`;
  getElement("search-summary").textContent = summary;
  announceText(summary);
  showProblems(report);
  revealElement(getElement("search-summary"));
};
