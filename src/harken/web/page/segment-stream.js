// Playback of segments that the server remuxes or transcodes, through Media Source Extensions.

/** @import { MediaFile } from "./media-file.js" */
import { waitForEvent } from "./dom.js";

const TRANSCODED_TYPES = {
  video: 'video/mp4; codecs="avc1.42E01F"',
  audio: 'audio/mp4; codecs="mp4a.40.2"',
};
// All values are heuristic.
const SEGMENT_SECONDS = 4;
const PREFETCH_SECONDS = 12;
// AAC fades in and out at a segment's ends, so this margin is encoded and then trimmed.
const AUDIO_MARGIN_SECONDS = 0.25;

/** @typedef {{ type: "video" | "audio", buffer: SourceBuffer, start: number, end: number }} Stream */

/** @type {(buffered: TimeRanges, time: number) => boolean} */
const containsTime = (buffered, time) =>
  [...Array(buffered.length).keys()].some(
    (index) => buffered.start(index) <= time && time < buffered.end(index),
  );

/** @param {MediaFile} media Whether this browser supports the codec of its remuxed video. */
export const canRemux = ({ metadata }) =>
  Boolean(metadata.remux_type && window.MediaSource?.isTypeSupported(metadata.remux_type));

/**
 * Keep the segments at the position of `video` buffered until `signal` aborts. Reject on failure.
 * @param {HTMLVideoElement} video
 * @param {MediaFile} media
 * @param {boolean} remux Whether the server may copy the video instead of transcoding it.
 * @param {AbortSignal} signal
 */
export async function streamSegments(video, media, remux, signal) {
  if (!window.MediaSource || !Object.values(TRANSCODED_TYPES).every(MediaSource.isTypeSupported)) {
    throw new Error("This browser cannot play this format, but you can still ask about it.");
  }
  const { metadata } = media;
  const source = new MediaSource();
  video.src = media.createObjectUrl(source);
  await waitForEvent(source, "sourceopen");
  source.duration = metadata.duration;
  /** @type {Stream[]} Each has been loaded without a gap from `start` to `end`. */
  const streams = /** @type {const} */ (["video", "audio"])
    .filter((type) => metadata[`has_${type}`])
    .map((type) => ({
      type,
      buffer: source.addSourceBuffer(TRANSCODED_TYPES[type]),
      start: 0,
      end: 0,
    }));
  let hasSeeked = true;
  let resumeLoading = () => {};
  for (const eventName of ["seeking", "timeupdate"]) {
    const handleEvent = () => {
      hasSeeked ||= eventName === "seeking";
      resumeLoading();
    };
    video.addEventListener(eventName, handleEvent, { signal });
  }

  /** @param {Stream} stream It restarts at the playhead, unless that is loaded and not evicted. */
  function followSeek(stream) {
    const time = Math.max(Math.min(video.currentTime, metadata.duration - 1), 0);
    const isLoaded = stream.start <= time && time < stream.end;
    if (isLoaded && containsTime(stream.buffer.buffered, time)) return;
    stream.start = stream.end = Math.floor(time);
  }

  /** @param {Stream} stream */
  async function appendSegment(stream) {
    const { type, buffer, end: start } = stream;
    const isLast = metadata.duration - start < 1.5 * SEGMENT_SECONDS;
    const end = isLast ? metadata.duration : start + SEGMENT_SECONDS;
    const margin = type === "audio" ? AUDIO_MARGIN_SECONDS : 0;
    const offset = Math.max(start - margin, 0);
    const query = `stream=${type}&start=${offset}&duration=${end + margin - offset}&remux=${remux}`;
    const segment = await media.fetchSegment(query, signal);
    buffer.changeType(segment.mimeType);
    buffer.timestampOffset = segment.start;
    if (margin) {
      buffer.appendWindowStart = 0; // It must stay below `appendWindowEnd`.
      buffer.appendWindowEnd = end;
      buffer.appendWindowStart = start;
    }
    buffer.appendBuffer(segment.data);
    await waitForEvent(buffer, "updateend");
    // Without an error, a browser drops a group of pictures whose keyframe it does not accept.
    if (remux && !margin && !containsTime(buffer.buffered, (start + end) / 2)) {
      throw new Error("The browser dropped a remuxed segment.");
    }
    stream.end = margin ? end : Math.max(segment.end, end);
  }

  while (!signal.aborted) {
    if (hasSeeked) streams.forEach(followSeek);
    hasSeeked = false;
    const targetTime = Math.min(video.currentTime + PREFETCH_SECONDS, metadata.duration);
    const pendingStreams = streams.filter(({ end }) => end < targetTime);
    if (pendingStreams.length) await Promise.all(pendingStreams.map(appendSegment));
    else {
      const isComplete = streams.every(({ end }) => end >= metadata.duration);
      if (isComplete && source.readyState === "open") source.endOfStream();
      await new Promise((resolve) => {
        resumeLoading = () => resolve(undefined);
      });
    }
  }
}
