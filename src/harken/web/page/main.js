// The entry point. Opens media from the URL, the file picker, a drop, the recorder or the library.

import { fetchJson } from "./api.js";
import { promptForKey } from "./api-key.js";
import { loadConversation, unloadConversation } from "./conversation.js";
import {
  downloadBlob,
  formatCount,
  formatError,
  getElement,
  getInput,
  showMessage,
} from "./dom.js";
import { enableLibrary, loadLibraryPage } from "./library.js";
import { MediaFile } from "./media-file.js";
import { loadPlayer, seekPlayer, unloadPlayer } from "./player.js";
import { canRecord, isRecording, recordMedia } from "./recorder.js";
import { TaskRunner } from "./task-runner.js";
import { loadTimeline, unloadTimeline } from "./timeline.js";
import { getUrlParameter, pushUrlParameters } from "./url-state.js";

const openRunner = new TaskRunner(getElement("open-progress"), getElement("choose-file"));
/** @type {MediaFile | null} */
let currentMedia = null;
/** @type {File | null} A recording that is neither on the server nor downloaded. */
let unsavedRecording = null;
let maxUploadBytes = Number.POSITIVE_INFINITY;

/** @param {number} bytes */
const formatSize = (bytes) => (bytes < 1e9 ? `${bytes / 1e6} MB` : `${bytes / 1e9} GB`);

/** @param {unknown} error */
const showPageError = (error) => showMessage(getElement("page-error"), formatError(error));

/** @param {MediaFile | null} media */
function showMedia(media) {
  currentMedia?.saveState();
  currentMedia?.revokeObjectUrls();
  currentMedia = media;
  document.title = media ? `${media.metadata.name} - Harken` : "Harken";
  getElement("page-error").textContent = "";
  getElement("workspace").hidden = !media;
  getElement("upload-actions").hidden = media?.kind !== "upload";
  if (media) for (const load of [loadPlayer, loadConversation, loadTimeline]) load(media);
  else for (const unload of [unloadPlayer, unloadConversation, unloadTimeline]) unload();
}

/** @type {(media: MediaFile, time?: number) => void} */
function openMedia(media, time) {
  pushUrlParameters({ upload: "", file: "", [media.kind]: media.key });
  if (media.metadata.id !== currentMedia?.metadata.id) showMedia(media);
  if (time === undefined) getElement("media-name").focus();
  else seekPlayer(time);
}

/** @param {File | undefined} file It replaces the open file only after the server accepts it. */
async function openFile(file) {
  if (!file) return;
  const media = await openRunner.runTask("Uploading", async (task) => {
    if (file.size <= maxUploadBytes) return MediaFile.createUpload(file, task);
    throw new Error(`${file.name} exceeds the upload limit of ${formatSize(maxUploadBytes)}.`);
  });
  if (media) openMedia(media);
  return media;
}

/** Show the file and the library page that the URL describes. */
async function restoreFromUrl() {
  if (!getElement("library").hidden) loadLibraryPage();
  const [key, name] = [getUrlParameter("upload"), getUrlParameter("file")];
  if (!key && !name) {
    openRunner.cancelTask();
    return showMedia(null);
  }
  if ((key || name) === currentMedia?.key) return openRunner.cancelTask();
  showMedia(null);
  const media = await openRunner.runTask("Opening", async () => {
    if (key) return MediaFile.restoreUpload(key);
    const file = await fetchJson(`v1/library/file?${new URLSearchParams({ name })}`);
    return MediaFile.openLibraryFile(file);
  });
  if (media) showMedia(media);
}

async function connectToServer() {
  const serverInfo = await fetchJson("v1/server");
  const idleTimeout = formatCount(Math.ceil(serverInfo.upload_lifetime / 60), "minute");
  maxUploadBytes = serverInfo.max_upload_bytes;
  getElement("page-error").textContent = "";
  getElement("upload-policy").textContent =
    `Up to ${formatSize(maxUploadBytes)}. The file goes only to ${location.hostname}, ` +
    `which keeps it until you delete it or leave it unused for ${idleTimeout}.`;
  if (serverInfo.model_host) {
    getElement("model-notice").textContent =
      `Questions, transcripts and frames go to the model at ${serverInfo.model_host}.`;
  }
  if (serverInfo.library !== null) enableLibrary(serverInfo.library, openMedia);
}

/** @param {File | null} file */
function setUnsavedRecording(file) {
  unsavedRecording = file;
  getElement("save-recording").hidden = !file;
}

getElement("choose-file").onclick = () => getInput("file-input").click();
getInput("file-input").onchange = () => {
  openFile(getInput("file-input").files?.[0]);
  getInput("file-input").value = "";
};

for (const [id, includeVideo] of Object.entries({ "record-audio": false, "record-video": true })) {
  getElement(id).hidden = !canRecord;
  getElement(id).onclick = async () => {
    if (unsavedRecording && !confirm("Replace the recording that you have not saved?")) return;
    const devices = includeVideo ? "The camera and microphone" : "The microphone";
    const file = await recordMedia(includeVideo).catch((error) =>
      showPageError(`${devices} did not start: ${formatError(error)}`),
    );
    if (!file) return;
    setUnsavedRecording(file);
    if (await openFile(file)) setUnsavedRecording(null);
  };
}

getElement("save-recording").onclick = () => {
  if (unsavedRecording) downloadBlob(unsavedRecording, unsavedRecording.name);
  getElement("choose-file").focus();
  setUnsavedRecording(null);
};

getElement("save-upload").onclick = async () => {
  const media = currentMedia;
  if (!media) return;
  downloadBlob(media.localFile ?? (await media.fetchBlob("content")), media.metadata.name);
};

getElement("delete-upload").onclick = async () => {
  const media = currentMedia;
  if (!media || !confirm("Delete this upload and its conversation?")) return;
  pushUrlParameters({ upload: "" });
  showMedia(null);
  getElement("choose-file").focus();
  await media.deleteData();
};

getElement("enter-key").onclick = async () => {
  if (!(await promptForKey())) return;
  await connectToServer();
  await restoreFromUrl();
};

for (const eventName of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(eventName, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", eventName === "dragover");
    if (eventName === "drop") openFile(event.dataTransfer.files[0]);
  });
}

addEventListener("error", ({ message }) => showPageError(message));
addEventListener("unhandledrejection", ({ reason }) => showPageError(reason));
addEventListener("popstate", restoreFromUrl);
addEventListener("pagehide", () => currentMedia?.saveState());
addEventListener("beforeunload", (event) => {
  if (isRecording() || unsavedRecording || openRunner.isRunning) event.preventDefault();
});

try {
  await connectToServer();
  // The user may have chosen a file in the meantime.
  if (!openRunner.isRunning) await restoreFromUrl();
  else if (!getElement("library").hidden) loadLibraryPage();
} catch (error) {
  showPageError(error);
}
