// The server's JSON, and the types that several modules share. Only the type checker reads this.

declare function SwaggerUIBundle(options: object): void;

type Task = { signal: AbortSignal; reportProgress(stage: string, fraction?: number | null): void };
type Metadata = {
  id: string;
  name: string;
  duration: number;
  has_audio: boolean;
  has_video: boolean;
};
type Playback = {
  is_still: boolean;
  needs_transcoding: boolean;
  original_url: string;
  remux_type: string | null;
};
type Segment = { data: ArrayBuffer; mimeType: string; start: number; end: number };
type Sound = { label: string; start: number; end: number; score: number };
type Speech = { start: number; end: number; text: string; speaker: number | null };
type OcrText = { time: number; text: string };
type Evidence = { sounds: Sound[]; speech: Speech[]; ocr_text?: OcrText[]; warnings: string[] };
type Hearing = Evidence & { duration: number; has_audio: boolean; language: string | null };
type Answer = Evidence & { answer: string; frames: number[]; listened: boolean; looked: boolean };
type Caption = { caption: string; timed: { start: number; caption: string }[]; warnings: string[] };
type ScreenText = { ocr_text: OcrText[]; warnings: string[] };
type LibraryFile = { id: string; name: string };
type Problems = { failures: { error: string }[]; warnings: string[] };
type IndexReport = Problems & { indexed: number; unchanged: number; removed: number };
type Found = Problems & { moments: Moment[] };
type Moment = {
  id: string;
  media: string;
  start: number;
  end: number;
  text: string;
  modality: "sound" | "speech" | "visual" | "ocr";
  low_confidence: boolean;
};

type Entry =
  | (Sound & { kind: "sound" })
  | (Speech & { kind: "speech" })
  | { kind: "ocr"; start: number; end: number; text: string };

/** A turn with neither `answer` nor `error` is queued or running. */
type Turn = { question: string; answer?: Answer; error?: string };

/** What a tab stores about a file. */
type MediaState = {
  metadata: Metadata & Playback;
  turns: Turn[];
  draft: string;
  time: number;
  caption?: Caption;
  screenText?: ScreenText;
};
