"""Words invented for test clips whose labels name no voice or person."""

import re

import harken
from benchmarks.common import create_parser, print_fraction, read_human_labels

_VOICE_PATTERN = (
    r"spe[ae][kc]|talk|voic|vocal|sing|song|say|shout|yell|narrat|convers|chat|whisper|announc"
    r"|\b(wo)?m[ae]n\b|male|people|person|child|kid|boy|girl|crowd|radio|television|someone"
)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--speech-model")
    args = parser.parse_args()
    assistant, has_words, has_cue = harken.Harken(speech_model=args.speech_model), [], []
    for file, labels in read_human_labels(args.data).items():
        if not re.search(_VOICE_PATTERN, labels.lower()):
            recording = assistant.open_recording(args.data / file)
            text = " ".join(segment.text for segment in recording.transcribe()[0])
            has_words.append(bool(text))
            has_cue.append(bool(recording.analysis.speech_warning))
            if text:
                print(f"  {file}: {text[:80]}  <<  {labels[:80]}", flush=True)
    print_fraction("clips without speech that get words", has_words)
    print_fraction("clips without speech that get [indistinct speech]", has_cue)


if __name__ == "__main__":
    main()
