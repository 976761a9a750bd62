// An upload or a library file, with the state that the tab keeps for it in sessionStorage.

import {
  fetchBlob,
  fetchJson,
  fetchSegment,
  isNotFound,
  runJob,
  sendRequest,
  uploadFile,
} from "./api.js";
import { getElement, showMessage } from "./dom.js";

const STORAGE_ERROR_MESSAGE =
  "This tab's storage is full, so a reload or another file would lose the latest answers.";
/** @type {Map<string, File>} The files chosen since the page loaded, by their first upload's id. */
const localFiles = new Map();

/** @param {string} name */
export const createStaleError = (name) =>
  new Error(`${name} has changed or was removed, or the server restarted. Search again.`);

/** @type {(metadata: Metadata) => Promise<Metadata & Playback>} */
const addPlayback = async (metadata) => ({
  ...metadata,
  ...(await fetchJson(`v1/media/${metadata.id}/playback`)),
});

/** @param {string} id */
const fetchMetadata = async (id) => addPlayback(await fetchJson(`v1/media/${id}`));

/** @param {string} id */
const deleteUpload = (id) =>
  sendRequest(`v1/media/${id}`, { method: "DELETE" }).catch((error) => {
    if (!isNotFound(error)) throw error;
  });

/** @type {(kind: string, key: string) => MediaState | null} */
const loadState = (kind, key) => JSON.parse(sessionStorage.getItem(`${kind}:${key}`) ?? "null");

export class MediaFile {
  /** @type {string[]} */
  #objectUrls = [];
  /** @type {Promise<void> | null} */
  #pendingUpload = null;
  #hasStorageFailed = false;

  /**
   * @param {"upload" | "file"} kind The URL parameter that holds `key`.
   * @param {string} key The first upload's id, or the path in the library.
   * @param {Metadata & Playback} metadata
   */
  constructor(kind, key, metadata) {
    this.kind = kind;
    this.key = key;
    this.localFile = kind === "upload" ? localFiles.get(key) : undefined;
    /** @type {MediaState} */
    this.state = { turns: [], draft: "", time: 0, ...loadState(kind, key), metadata };
  }

  /** @type {(file: File, task: Task) => Promise<MediaFile>} */
  static async createUpload(file, task) {
    const metadata = await addPlayback(await uploadFile(file, task));
    if (task.signal.aborted) await deleteUpload(metadata.id);
    else localFiles.set(metadata.id, file);
    return new MediaFile("upload", metadata.id, metadata);
  }

  /** @param {string} key The stored metadata keeps an expired upload's conversation readable. */
  static async restoreUpload(key) {
    const metadata = loadState("upload", key)?.metadata ?? (await fetchMetadata(key));
    return new MediaFile("upload", key, metadata);
  }

  /** @param {LibraryFile} file */
  static async openLibraryFile({ id, name }) {
    const metadata = await fetchMetadata(id).catch((error) => {
      throw isNotFound(error) ? createStaleError(name) : error;
    });
    return new MediaFile("file", name, metadata);
  }

  get metadata() {
    return this.state.metadata;
  }

  saveState() {
    try {
      sessionStorage.setItem(`${this.kind}:${this.key}`, JSON.stringify(this.state));
    } catch {
      if (!this.#hasStorageFailed) showMessage(getElement("page-error"), STORAGE_ERROR_MESSAGE);
      this.#hasStorageFailed = true;
    }
  }

  /** @param {Blob | MediaSource} source `revokeObjectUrls` releases its URL. */
  createObjectUrl(source) {
    const url = URL.createObjectURL(source);
    this.#objectUrls.push(url);
    return url;
  }

  revokeObjectUrls() {
    for (const url of this.#objectUrls.splice(0)) URL.revokeObjectURL(url);
  }

  /** Return a URL of the original file: the browser's own copy, or else the server's. */
  createOriginalUrl() {
    return this.localFile ? this.createObjectUrl(this.localFile) : this.metadata.original_url;
  }

  /**
   * Call `request` with the file's path in the API. An expired upload is sent again.
   * @template T
   * @param {(path: string) => Promise<T>} request
   * @param {Task} [task]
   */
  async sendRequest(request, task) {
    const { id, name } = this.metadata;
    try {
      return await request(`v1/media/${id}`);
    } catch (error) {
      if (!isNotFound(error)) throw error;
      if (this.kind === "file") throw createStaleError(name);
      if (!this.localFile) throw new Error(`The upload of ${name} has expired. Choose it again.`);
      if (id === this.metadata.id) {
        this.#pendingUpload ??= this.#uploadAgain(this.localFile, task);
        await this.#pendingUpload;
      }
      return request(`v1/media/${this.metadata.id}`);
    }
  }

  /** @type {(route: string, body: object, task: Task, onText?: (text: string) => void) => Promise<any>} */
  runJob(route, body, task, onText) {
    return this.sendRequest((path) => runJob(`${path}/${route}`, body, task, onText), task);
  }

  /** @type {(route: string, signal?: AbortSignal) => Promise<Blob>} */
  fetchBlob(route, signal) {
    return this.sendRequest((path) => fetchBlob(`${path}/${route}`, { signal }));
  }

  /** @type {(query: string, signal: AbortSignal) => Promise<Segment>} */
  fetchSegment(query, signal) {
    return this.sendRequest((path) => fetchSegment(`${path}/segment?${query}`, signal));
  }

  /** Delete the stored state, and the upload if this is one. */
  async deleteData() {
    sessionStorage.removeItem(`${this.kind}:${this.key}`);
    if (this.kind === "file") return;
    localFiles.delete(this.key);
    await deleteUpload(this.metadata.id);
  }

  /** @type {(file: File, task?: Task) => Promise<void>} */
  async #uploadAgain(file, task) {
    try {
      Object.assign(this.metadata, await addPlayback(await uploadFile(file, task)));
      this.saveState();
    } finally {
      this.#pendingUpload = null;
    }
  }
}
