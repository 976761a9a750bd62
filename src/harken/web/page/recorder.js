// Recording from the microphone and, optionally, the camera.

import { formatTimestamp, getElement, getTypedElement, waitForEvent } from "./dom.js";

export const canRecord = Boolean(navigator.mediaDevices && window.MediaRecorder);

// These filters are designed for voice calls, and would remove non-speech sound events.
const AUDIO_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false };
const METER_INTERVAL_MS = 100;
const dialog = getTypedElement("recorder-dialog", HTMLDialogElement);

export const isRecording = () => dialog.open;

/** @param {boolean} includeVideo Resolves to a File, or to null if the user discards it. */
export async function recordMedia(includeVideo) {
  const constraints = { audio: AUDIO_CONSTRAINTS, video: includeVideo };
  const stream = await navigator.mediaDevices.getUserMedia(constraints);
  const recorder = new MediaRecorder(stream);
  const dataEvent = waitForEvent(recorder, "dataavailable");
  Object.assign(getElement("camera-preview"), { srcObject: stream, hidden: !includeVideo });
  const stopMeters = startMeters(stream);
  const stopRecording = () => {
    recorder.stop();
    stopMeters();
    for (const track of stream.getTracks()) track.stop();
  };
  const errorMessage = getElement("recorder-error");
  const reportStop = (/** @type {string} */ subject) => {
    stopRecording();
    errorMessage.textContent = `The ${subject} stopped. You can use what was recorded until then.`;
  };
  errorMessage.textContent = "";
  recorder.onerror = () => reportStop("recorder");
  for (const track of stream.getTracks()) {
    const device = track.kind === "audio" ? "microphone" : "camera";
    track.onended = () => reportStop(device);
    track.onmute = track.onunmute = () => {
      errorMessage.textContent = track.muted ? `The ${device} is muted or interrupted.` : "";
    };
  }
  recorder.start();
  do {
    dialog.returnValue = "";
    dialog.showModal();
    await waitForEvent(dialog, "close");
  } while (!dialog.returnValue && !confirm("Discard the recording?"));
  stopRecording();
  const { data } = /** @type {BlobEvent} */ (await dataEvent);
  if (!dialog.returnValue) return null;
  const extension = data.type.match(/\/(\w+)/)?.[1] ?? "webm";
  return new File([data], `Recording.${extension}`, { type: data.type });
}

/**
 * Update the elapsed time and the peak level meter until the returned function is called.
 * The meter shows a deaf user that the microphone works.
 * @param {MediaStream} stream
 */
function startMeters(stream) {
  const context = new AudioContext();
  const analyser = context.createAnalyser();
  context.createMediaStreamSource(stream).connect(analyser);
  const samples = new Float32Array(analyser.fftSize);
  const meter = getTypedElement("level-meter", HTMLMeterElement);
  const startTime = performance.now();
  const timer = setInterval(() => {
    analyser.getFloatTimeDomainData(samples);
    meter.value = Math.max(...samples);
    const elapsedSeconds = (performance.now() - startTime) / 1000;
    getElement("elapsed-time").textContent = formatTimestamp(elapsedSeconds);
  }, METER_INTERVAL_MS);
  let isStopped = false;
  return () => {
    clearInterval(timer);
    meter.value = 0;
    if (!isStopped) context.close();
    isStopped = true;
  };
}
