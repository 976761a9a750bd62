"""Answers about the file itself, and replies that need no evidence."""

from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.query import QueryPlan, QuestionType
from harken.generators.structured.comparison import compare_values, format_verdict
from harken.generators.structured.phrases import CANNOT_TELL, join_phrases
from harken.media import Media
from harken.media.properties import MediaProperties, read_properties

_REPLIES = {
    QuestionType.THANKS: "You're welcome.",
    QuestionType.GREETING: (
        "Hello. Ask me what is said, heard, shown or written in this recording, or for a summary."
    ),
}
PICTURE_TYPES = {QuestionType.RESOLUTION, QuestionType.ORIENTATION, QuestionType.FRAME_RATE}
PROPERTY_TYPES = {
    *PICTURE_TYPES,
    QuestionType.FILE_DURATION,
    QuestionType.TRACKS,
    QuestionType.FILE_FORMAT,
}
METADATA_TYPES = {*_REPLIES, *PROPERTY_TYPES, QuestionType.HAS_PICTURE}
NO_PICTURE_ANSWER = GeneratedAnswer(f"{CANNOT_TELL}: this file has no picture.", cannot_tell=True)


def generate_metadata_answer(plan: QueryPlan, media: Media) -> GeneratedAnswer:
    """Return the answer to a question of one of the METADATA_TYPES. Raise `MediaError`."""
    if plan.question_type in PICTURE_TYPES and not media.has_video:
        return NO_PICTURE_ANSWER
    match plan.question_type:
        case QuestionType.FILE_DURATION:
            text = _format_file_duration(plan, media)
        case QuestionType.RESOLUTION | QuestionType.ORIENTATION:
            width, height = media.frames([0])[0].image.size
            shape = "square" if width == height else "landscape" if width > height else "portrait"
            text = f"The picture is {shape}, {width} by {height} pixels."
        case QuestionType.FRAME_RATE:
            if not (media.duration and (frame_rate := read_properties(media).frame_rate)):
                return GeneratedAnswer(f"{CANNOT_TELL}: the file states no frame rate.", True)
            text = f"The video has {round(frame_rate, 2):g} frames per second."
        case QuestionType.TRACKS:
            audio_tracks = _format_amount(media.audio_track_count, "audio track")
            text = f"The file has {audio_tracks} and {'a' if media.has_video else 'no'} picture."
        case QuestionType.HAS_PICTURE:
            text = "Yes, it has a picture." if media.has_video else "No, it has no picture."
        case QuestionType.FILE_FORMAT:
            text = _format_properties(read_properties(media))
        case _:
            text = _REPLIES[plan.question_type]
    return GeneratedAnswer(text)


def _format_amount(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _format_file_duration(plan: QueryPlan, media: Media) -> str:
    minutes, seconds = divmod(round(media.duration), 60)
    amounts = zip((*divmod(minutes, 60), seconds), ("hour", "minute", "second"), strict=True)
    parts = [_format_amount(count, unit) for count, unit in amounts if count]
    clause = f"{'video' if media.has_video else 'recording'} is "
    clause += f"{join_phrases(parts or ['under a second'])} long."
    if plan.form != AnswerForm.YES_NO or plan.quantity is None:
        return f"The {clause}"
    is_true = compare_values(media.duration, plan.relation, plan.quantity, is_duration=True)
    return f"{format_verdict(is_true)}the {clause}"


def _format_properties(properties: MediaProperties) -> str:
    streams = [f"{properties.video_codec} video"] if properties.video_codec else []
    if properties.audio_codec and (channel_count := properties.channel_count):
        layout = {1: "mono", 2: "stereo"}.get(channel_count, f"{channel_count}-channel")
        streams.append(f"{layout} {properties.audio_codec} audio at {properties.sample_rate} Hz")
    size = f"{properties.byte_count / 1e6:,.2f} MB"
    return f"The file is {size} of {properties.container_name}, with {' and '.join(streams)}."
