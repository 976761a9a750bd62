// The HTTP client.

import { getAuthorizationHeaders, promptForKey } from "./api-key.js";

const NETWORK_ERROR_MESSAGE =
  "The server cannot be reached. Check that harken serve is still running.";

export class ApiError extends Error {
  /**
   * @param {{ error?: { message: string, code: string } } | null} body
   * @param {number} [status]
   */
  constructor(body, status) {
    super(body?.error?.message ?? `The server returned status ${status}.`);
    this.code = body?.error?.code;
    if (status === 401) this.message = "This needs the server's key. Choose “Enter key”.";
  }
}

/** @param {unknown} error */
export const isNotFound = (error) => error instanceof ApiError && error.code === "media_not_found";

/** @type {(error: Error) => never} */
function throwNetworkError(error) {
  throw error.name === "AbortError" ? error : new Error(NETWORK_ERROR_MESSAGE);
}

/**
 * Resolve to a successful response. On status 401, prompt for the API key and retry.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function sendRequest(path, options = {}) {
  const headers = { "Content-Type": "application/json", ...getAuthorizationHeaders() };
  const response = await fetch(path, { ...options, headers }).catch(throwNetworkError);
  if (response.ok) return response;
  if (response.status === 401 && (await promptForKey())) return sendRequest(path, options);
  throw new ApiError(await response.json().catch(() => null), response.status);
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
export const fetchJson = async (path, options) =>
  (await sendRequest(path, options)).json().catch(throwNetworkError);

/** @type {(path: string, options?: RequestInit) => Promise<Blob>} */
export const fetchBlob = async (path, options) =>
  (await sendRequest(path, options)).blob().catch(throwNetworkError);

/** @type {(path: string, signal: AbortSignal) => Promise<Segment>} */
export async function fetchSegment(path, signal) {
  const response = await sendRequest(path, { signal });
  const [start, end] = JSON.parse(response.headers.get("Harken-Span") ?? "");
  const data = await response.arrayBuffer().catch(throwNetworkError);
  return { data, mimeType: response.headers.get("Content-Type") ?? "", start, end };
}

/** @type {(body: object, task: Task) => RequestInit} */
export const createPostOptions = (body, { signal }) => ({
  method: "POST",
  body: JSON.stringify(body),
  signal,
});

/**
 * POST `body`, dispatch the server-sent `progress` and `text` events, and resolve to `result`.
 * @param {string} path
 * @param {object} body
 * @param {Task} task
 * @param {(text: string) => void} [onText]
 */
export async function runJob(path, body, task, onText) {
  const response = await sendRequest(path, createPostOptions({ ...body, stream: true }, task));
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (;;) {
    const chunk = await reader?.read().catch(throwNetworkError);
    if (!chunk || chunk.done) throw new Error(NETWORK_ERROR_MESSAGE);
    const events = (buffer + chunk.value).split("\n\n");
    buffer = events.pop() ?? "";
    for (const event of events) {
      const [, eventName, json = "null"] = event.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      const data = JSON.parse(json);
      if (eventName === "result") return data;
      if (eventName === "error") throw new ApiError(data);
      if (eventName === "text") onText?.(data.text);
      if (eventName === "progress") task.reportProgress(data.stage, data.share);
    }
  }
}

/**
 * Upload `file`. Unlike `fetch`, XMLHttpRequest reports progress.
 * @param {File} file
 * @param {Task} [task]
 * @returns {Promise<Metadata>}
 */
export function uploadFile(file, task) {
  return new Promise((resolve, reject) => {
    task?.signal.throwIfAborted();
    const form = new FormData();
    form.append("file", file);
    const request = new XMLHttpRequest();
    request.responseType = "json";
    request.open("POST", "v1/media");
    for (const [name, value] of Object.entries(getAuthorizationHeaders())) {
      request.setRequestHeader(name, value);
    }
    request.upload.onprogress = ({ loaded, total }) =>
      task?.reportProgress("Uploading", loaded / total);
    request.onload = async () => {
      const { status, response } = request;
      if (status === 200) resolve(response);
      else if (status === 401 && (await promptForKey())) resolve(uploadFile(file, task));
      else reject(new ApiError(response, status));
    };
    request.onerror = () =>
      reject(new Error(`${file.name} could not be read, or the server cannot be reached.`));
    request.onabort = () => reject(task?.signal.reason);
    task?.signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}
