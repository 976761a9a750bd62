// The timeline panel: sounds, speech, on-screen text, downloads, the caption and enrolment.

/** @import { MediaFile } from "./media-file.js" */
import { createPostOptions, fetchJson } from "./api.js";
import {
  addSubmitListener,
  announceText,
  createElement,
  createWarnings,
  enableRovingTabindex,
  formatCount,
  formatTimestamp,
  getElement,
  getFileStem,
  getInput,
  getTypedElement,
  revealElement,
  setListRows,
} from "./dom.js";
import { createEntryButton, getSortedEntries } from "./entries.js";
import { showSubtitles, video } from "./player.js";
import { TaskRunner } from "./task-runner.js";

// Heuristic. After a seek, `currentTime` can be slightly less than the requested time.
const SEEK_TOLERANCE_SECONDS = 0.01;
const entryList = getElement("timeline");
const retryButton = getElement("retry-analysis");
/** @param {string} id */
const createRunner = (id) => new TaskRunner(getElement(id), getElement("timeline-title"));
const runners = {
  analysis: createRunner("analysis-progress"),
  caption: createRunner("analysis-progress"),
  ocr: createRunner("analysis-progress"),
  enrollment: createRunner("enroll-progress"),
};
/** @type {MediaFile} */
let currentMedia;
/** @type {Hearing | undefined} */
let hearing;
/** @type {{ entry: Entry, button: HTMLButtonElement }[]} */
let rows = [];

export function unloadTimeline() {
  for (const runner of Object.values(runners)) runner.cancelTask();
  hearing = undefined;
  getTypedElement("enroll-form", HTMLFormElement).reset();
  getElement("enroll-result").textContent = "";
}

/** @param {MediaFile} media */
export async function loadTimeline(media) {
  unloadTimeline();
  currentMedia = media;
  renderTimeline();
  await analyseAudio();
}

async function analyseAudio() {
  const media = currentMedia;
  retryButton.hidden = true;
  const analysis = await runners.analysis.runTask("Listening", async (task) => ({
    hearing: /** @type {Hearing} */ (await media.runJob("listen", {}, task)),
    vtt: await media.runJob("listen", { format: "vtt" }, task),
    srt: await media.runJob("listen", { format: "srt" }, task),
  }));
  retryButton.hidden = Boolean(analysis) || runners.analysis.isRunning;
  if (!analysis) return;
  hearing = analysis.hearing;
  setDownloadLink("srt", analysis.srt, "application/x-subrip");
  showSubtitles(setDownloadLink("vtt", analysis.vtt, "text/vtt"), hearing.language ?? "en");
  renderTimeline();
  const { sounds, speech, warnings } = hearing;
  const counts = `${formatCount(sounds.length, "sound")} and ${formatCount(speech.length, "spoken line")}`;
  announceText([`The timeline is ready, with ${counts}.`, ...warnings].join(" "));
}

function renderTimeline() {
  const { metadata, caption, screenText } = currentMedia.state;
  const evidence = { sounds: [], speech: [], warnings: [], ...hearing, ...screenText };
  rows = getSortedEntries(evidence).map((entry) => ({ entry, button: createRowButton(entry) }));
  setListRows(
    entryList,
    rows.map(({ button }) => [button]),
  );
  const hasAudioEntries = rows.some(({ entry }) => entry.kind !== "ocr");
  for (const id of ["generate-caption", "download-srt", "download-vtt"]) {
    getElement(id).hidden = !hasAudioEntries;
  }
  getElement("read-screen-text").hidden = !metadata.has_video || Boolean(screenText);
  getElement("enrollment").hidden = !metadata.has_audio;
  const notes = [
    !metadata.has_audio && "This file has no soundtrack.",
    hearing?.has_audio && !hasAudioEntries && "No sound or speech was recognised.",
    screenText?.ocr_text.length === 0 && "No on-screen text was found.",
  ];
  getElement("empty-timeline").textContent = notes.filter(Boolean).join(" ");
  const lines = caption?.timed.map((item) => `${formatTimestamp(item.start)} ${item.caption}`);
  getElement("caption").textContent = [caption?.caption, ...(lines ?? [])].join("\n");
  const warnings = [hearing, caption, screenText].flatMap((record) => record?.warnings ?? []);
  getElement("warnings").replaceChildren(...createWarnings(warnings));
}

/** @param {Entry} entry */
function createRowButton(entry) {
  const duration = currentMedia.metadata.duration || 1;
  const spanBar = createElement("span", { className: "span-bar" });
  spanBar.style.setProperty("--start", String(entry.start / duration));
  spanBar.style.setProperty("--end", String(entry.end / duration));
  const endText = entry.kind === "ocr" ? "" : `, until ${formatTimestamp(entry.end)}`;
  const button = createEntryButton(entry, hearing?.language ?? "");
  button.append(createElement("span", { className: "visually-hidden" }, endText), spanBar);
  button.addEventListener("click", () => {
    if (entry.kind === "ocr") return;
    getInput("enroll-start").value = entry.start.toFixed(1);
    getInput("enroll-end").value = entry.end.toFixed(1);
  });
  return button;
}

/**
 * Point the download link of `format` at `text`, and return the link's object URL.
 * @type {(format: string, text: string, mimeType: string) => string}
 */
function setDownloadLink(format, text, mimeType) {
  const link = getTypedElement(`download-${format}`, HTMLAnchorElement);
  link.href = currentMedia.createObjectUrl(new Blob([text], { type: mimeType }));
  link.download = `${getFileStem(currentMedia.metadata.name)}.${format}`;
  return link.href;
}

/** @type {(changes: Partial<MediaState>, announcement: string) => void} */
function storeResult(changes, announcement) {
  Object.assign(currentMedia.state, changes);
  currentMedia.saveState();
  renderTimeline();
  announceText(announcement);
}

enableRovingTabindex(entryList);

video.addEventListener("timeupdate", () => {
  const time = video.currentTime;
  entryList.style.setProperty("--playhead", String(time / (currentMedia.metadata.duration || 1)));
  // A class instead of aria-current, whose every change a screen reader would announce.
  for (const { entry, button } of rows) {
    const isPlaying = entry.start <= time + SEEK_TOLERANCE_SECONDS && time < entry.end;
    button.classList.toggle("playing", isPlaying);
  }
});

retryButton.onclick = () => {
  getElement("timeline-title").focus();
  analyseAudio();
};

getElement("generate-caption").onclick = async () => {
  const caption = await runners.caption.runTask("Describing", (task) =>
    currentMedia.runJob("caption", {}, task),
  );
  if (!caption) return;
  storeResult({ caption }, caption.caption);
  revealElement(getElement("caption"));
};

getElement("read-screen-text").onclick = async () => {
  getElement("timeline-title").focus();
  const screenText = await runners.ocr.runTask("Reading the screen", (task) =>
    currentMedia.runJob("ocr", {}, task),
  );
  if (!screenText) return;
  storeResult({ screenText }, `Read ${formatCount(screenText.ocr_text.length, "on-screen text")}.`);
  revealElement(getElement("timeline-panel"));
};

for (const bound of ["start", "end"]) {
  getElement(`set-${bound}`).onclick = () => {
    getInput(`enroll-${bound}`).value = currentMedia.state.time.toFixed(1);
  };
}

addSubmitListener("enroll-form", async () => {
  if (runners.enrollment.isRunning) return; // The server would finish the first request anyway.
  const [name, start, end] = ["name", "start", "end"].map((id) => getInput(`enroll-${id}`).value);
  const body = { name, start, end, overwrite: getInput("enroll-overwrite").checked };
  getElement("enroll-result").textContent = "";
  const sound = await runners.enrollment.runTask("Enrolling", (task) =>
    currentMedia.sendRequest(
      (path) => fetchJson(`${path}/enroll`, createPostOptions(body, task)),
      task,
    ),
  );
  if (!sound) return;
  getElement("enroll-result").textContent = `Enrolled ${sound.name}.`;
  const analysis = analyseAudio();
  revealElement(getElement("enroll-result"));
  await analysis;
});
