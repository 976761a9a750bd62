// Buttons that seek to a sound event, a speech segment or on-screen text.

import { createElement, formatTimestamp } from "./dom.js";
import { seekPlayer } from "./player.js";

// The threshold in harken.analysis.sound below which answers also qualify a label.
const CONFIDENT_SCORE_THRESHOLD = 0.6;

/** @type {(evidence: Evidence) => Entry[]} */
export function getSortedEntries({ sounds, speech, ocr_text: ocrText = [] }) {
  /** @type {Entry[]} */
  const entries = [];
  for (const sound of sounds) entries.push({ ...sound, kind: "sound" });
  for (const segment of speech) entries.push({ ...segment, kind: "speech" });
  for (const { time, text } of ocrText) entries.push({ start: time, end: time, text, kind: "ocr" });
  return entries.sort((first, second) => first.start - second.start);
}

/** @type {(entry: Entry, language: string) => (Node | string)[]} */
function createContent(entry, language) {
  if (entry.kind === "sound") {
    const label = entry.score < CONFIDENT_SCORE_THRESHOLD ? `maybe ${entry.label}` : entry.label;
    return [label, " ", createElement("small", {}, `${Math.round(entry.score * 100)}%`)];
  }
  const isSpeech = entry.kind === "speech";
  const quote = createElement("q", { dir: "auto", lang: isSpeech ? language : "" }, entry.text);
  const source = isSpeech ? entry.speaker && `Speaker ${entry.speaker}` : "On screen";
  return source ? [createElement("small", {}, `${source}:`), " ", quote] : [quote];
}

/** @param {Entry} entry */
export const createEntryButton = (entry, language = "") =>
  createElement(
    "button",
    { type: "button", className: entry.kind, onclick: () => seekPlayer(entry.start) },
    createElement("time", {}, formatTimestamp(entry.start)),
    " ",
    createElement("span", {}, ...createContent(entry, language)),
  );
