// The media player. It tries the original file, remuxed segments, transcoded ones, and frames.

/** @import { MediaFile } from "./media-file.js" */
import {
  createElement,
  formatError,
  formatTimestamp,
  getElement,
  getTypedElement,
  setImageBlob,
} from "./dom.js";
import { canRemux, streamSegments } from "./segment-stream.js";

export const video = getTypedElement("player", HTMLVideoElement);
const fallbackImage = getTypedElement("fallback-frame", HTMLImageElement);
const errorMessage = getElement("player-error");
/** @type {MediaFile} */
let currentMedia;
/** @type {"original" | "remuxed" | "transcoded" | "frames"} */
let mode = "frames";
let abortController = new AbortController();
let isPlayRequested = false;

/** @param {MediaFile} media */
export function loadPlayer(media) {
  currentMedia = media;
  const { name, duration, has_video: hasVideo, has_audio: hasAudio } = media.metadata;
  const fields = [formatTimestamp(duration), !hasVideo && "no picture", !hasAudio && "no sound"];
  getElement("media-name").textContent = name;
  getElement("media-info").textContent = fields.filter(Boolean).join(", ");
  removeSubtitles();
  video.classList.toggle("audio-only", !hasVideo);
  isPlayRequested = false;
  selectSource();
}

/** Stop playback and loading. */
export function unloadPlayer() {
  abortController.abort();
  abortController = new AbortController();
  mode = "frames";
  video.removeAttribute("src");
  video.load();
  video.hidden = fallbackImage.hidden = getElement("retry-playback").hidden = true;
  errorMessage.textContent = "";
}

const getSegmentMode = () => (canRemux(currentMedia) ? "remuxed" : "transcoded");

/** @param {typeof mode} nextMode */
function selectSource(
  nextMode = currentMedia.metadata.needs_transcoding ? getSegmentMode() : "original",
) {
  unloadPlayer();
  if (currentMedia.metadata.is_still) return void showFrame();
  const { signal } = abortController;
  mode = nextMode;
  video.hidden = false;
  if (mode === "original") video.src = currentMedia.createOriginalUrl();
  else {
    streamSegments(video, currentMedia, mode === "remuxed", signal).catch((error) => {
      if (!signal.aborted) handleFailure(formatError(error));
    });
  }
  video.currentTime = currentMedia.state.time;
  if (isPlayRequested) startPlayback();
}

/** @param {string} message Shown if no other mode remains. */
function handleFailure(message) {
  // The element's errors do not tell a format from a network failure or damage. The server's do.
  if (mode === "original") return selectSource(getSegmentMode());
  if (mode === "remuxed") return selectSource("transcoded");
  unloadPlayer();
  errorMessage.textContent = message;
  getElement("retry-playback").hidden = false;
  showFrame();
}

async function showFrame() {
  const [{ signal }, { time }] = [abortController, currentMedia.state];
  if (!currentMedia.metadata.has_video) return;
  try {
    const blob = await currentMedia.fetchBlob(`frame?time=${time}`, signal);
    if (signal.aborted || time !== currentMedia.state.time) return;
    setImageBlob(fallbackImage, blob);
    Object.assign(fallbackImage, { alt: `The frame at ${formatTimestamp(time)}`, hidden: false });
  } catch (error) {
    if (!signal.aborted) errorMessage.textContent ||= formatError(error);
  }
}

function startPlayback() {
  // A load failure also fires `error`. Other rejections leave the player visibly paused.
  video.play().catch(() => {});
}

/** @param {number} time Playback starts there, and the player scrolls into view. */
export function seekPlayer(time) {
  currentMedia.state.time = time;
  isPlayRequested = true;
  if (mode === "frames") showFrame();
  else {
    video.currentTime = time;
    startPlayback();
  }
  getElement("player-panel").scrollIntoView({ block: "nearest" });
}

function removeSubtitles() {
  // Chromium keeps displaying the active cue of a track that is removed while it is showing.
  for (const track of video.textTracks) track.mode = "disabled";
  video.replaceChildren();
}

/** @type {(url: string, language: string) => void} */
export function showSubtitles(url, language) {
  const label = "Speech and sounds";
  const track = createElement("track", { kind: "captions", label, srclang: language, src: url });
  track.onload = () => {
    // Without a picture the controls stay visible, and would cover cues at the default position.
    if (currentMedia.metadata.has_video) return;
    for (const cue of track.track.cues ?? []) Object.assign(cue, { line: 0 });
  };
  removeSubtitles();
  video.append(track);
  track.track.mode = "showing";
}

video.addEventListener("error", () => {
  if (mode !== "frames" && video.error) handleFailure(`Playback failed: ${video.error.message}`);
});
video.addEventListener("loadedmetadata", () => {
  const lacksPicture = currentMedia.metadata.has_video && !video.videoWidth;
  if (mode === "original" && lacksPicture) selectSource(getSegmentMode());
});
for (const eventName of ["play", "pause", "timeupdate"]) {
  video.addEventListener(eventName, () => {
    if (!video.readyState || video.error) return;
    currentMedia.state.time = video.currentTime;
    isPlayRequested = !video.paused;
  });
}
getElement("retry-playback").onclick = () => {
  getElement("media-name").focus();
  selectSource();
};
