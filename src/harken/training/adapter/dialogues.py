"""Synthetic dialogues for the adapter: templated questions, their evidence and target answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from harken.analysis.sound.labels import include_ancestors, load_labels
from harken.assistant.evidence import (
    collect_sound_evidence,
    describe_missing_audio,
    excerpt_transcript,
)
from harken.assistant.prompt_context import format_prompt_context
from harken.generators.dialogue import PromptTurn
from harken.generators.structured.findings import AudioEvidence
from harken.generators.structured.phrases import CANNOT_TELL, format_adjacent_answer, join_phrases
from harken.library.matching import Matcher
from harken.training import question_templates as templates
from harken.training.adapter import answers
from harken.training.adapter.images import DESCRIPTION_PROMPT, TrainingImage
from harken.training.adapter.scenes import RecordingSampler, SimulatedRecording

# All constants are heuristic. These are the relative frequencies of the question types.
_GENERAL = {"what": 11, "any_sound": 2, "is_silent": 1.5, "order": 3, "first": 2.5, "last": 2.5}
_GENERAL |= {"unknowable": 3}
_SINGLE = {"whether": 20, "working": 3, "which_kind": 2.5, "who": 1, "when": 6, "when_end": 1.5}
_SINGLE |= {"how_long": 2.5, "count": 5, "what_after": 4, "what_before": 4}
_PAIR = {"either": 1.5, "both": 1.5, "which_of": 2, "before": 9, "after": 9, "which_first": 6}
_SPEECH = {"said": 7, "language": 3, "mentions": 5, "when_said": 2, "question": 14, "true": 4}
_SPEECH |= {"false": 5}
_VISUAL = {"see": 1, "picture": 1.5, "describe": 1.5, "exists": 1.5}
# Factors for the types that a recording cannot answer.
_NO_VIDEO_FACTOR, _NO_PAIR_FACTOR, _NO_SPEECH_FACTOR = 3, 0.1, 0.15
# A rate is a sampling probability.
_VIDEO_RATE, _NO_VIDEO_CONTEXT_RATE, _UNNEEDED_TRANSCRIPT_RATE = 0.7, 0.2, 0.03
_MATCHED_OPENING_RATE, _SLOTLESS_TEMPLATE_RATE, _FAINT_SOUND_RATE = 0.3, 0.45, 0.2
_FOLLOW_UP_RATE, _ORDER_FOLLOW_UP_RATE, _WHAT_ELSE_RATE = 0.3, 0.6, 0.25
_FORCED_YES_RATE, _MAX_YES_ATTEMPTS = 0.2, 8
_VISIBLE_RATE, _UNNEEDED_AUDIO_RATE, _IMAGE_TRANSCRIPT_RATE, _OFF_TOPIC_RATE = 0.5, 0.2, 0.5, 0.4
_IMAGE_TURN_COUNT = 4
# By question type; "" is the default.
_ABSENT_SOUND_RATES = dict.fromkeys(("whether", "working", "either", "which_of"), 0.55) | {"": 0.12}
_UNKNOWN_SOUND_RATES = {"whether": 0.09, "": 0.03}
_ABSENT_FACT_RATES = {"mentions": 0.45, "": 0.15}


@dataclass(frozen=True)
class Exchange:
    """One turn before prompt formatting. `question` still has its square brackets."""

    question_type: str
    question: str
    evidence: AudioEvidence
    answer: str


class DialogueSampler:
    """Samples dialogues. `_recording` and `_has_video` describe the current dialogue's file."""

    def __init__(self, matcher: Matcher, rng: Random) -> None:
        self._matcher, self._rng = matcher, rng
        self._templates = templates.load_templates_by_type()
        self._recording, self._has_video = SimulatedRecording(None), True

    def format_turns(self, exchanges: list[Exchange]) -> tuple[PromptTurn, ...]:
        """Return `exchanges` with unmarked, augmented questions and formatted evidence."""
        turns = []
        for exchange in exchanges:
            question, _ = templates.parse_marked_spans(exchange.question)
            question = templates.augment_casing(question, self._rng)
            context = format_prompt_context(exchange.evidence)
            turns.append(PromptTurn(question, exchange.answer, context))
        return tuple(turns)

    def sample_audio_dialogue(self, sampler: RecordingSampler, turn_count: int) -> list[Exchange]:
        """Return `turn_count` exchanges about a random recording, without frames."""
        rng, exchanges = self._rng, list[Exchange]()
        self._has_video = rng.random() < _VIDEO_RATE
        self._recording = sampler.sample_recording(rng)
        if rng.random() < _MATCHED_OPENING_RATE:
            # A template that names its own sound would rarely match a random recording.
            (question_type,) = rng.choices(list(_SINGLE), list(_SINGLE.values()))
            question = rng.choice([t for t in self._templates[question_type] if "[" in t])
            self._recording = sampler.sample_recording(rng, self._find_labels(question)[0])
            evidence = self._collect_evidence(question)
            exchanges.append(_make_exchange(question_type, question, evidence))
        soundtrack = self._recording.soundtrack
        has_pair = soundtrack and len(soundtrack.events_by_label) > 1
        groups = [(_GENERAL | _SINGLE, 1.0), ({} if self._has_video else _VISUAL, _NO_VIDEO_FACTOR)]
        groups.append((_PAIR, 1 if has_pair else _NO_PAIR_FACTOR))
        groups.append((dict(_SPEECH), 1 if self._recording.transcript else _NO_SPEECH_FACTOR))
        weights = {name: w * factor for group, factor in groups for name, w in group.items()}
        for question_type in rng.choices(list(weights), list(weights.values()), k=turn_count):
            if exchanges and rng.random() < _FOLLOW_UP_RATE:
                exchanges += self._sample_follow_up(exchanges)
            exchanges.append(self._sample_balanced_exchange(question_type))
        return exchanges[:turn_count]

    def sample_image_dialogue(
        self,
        image: TrainingImage,
        recording: SimulatedRecording,
        absent_names: list[str],
        base_answers: list[tuple[str, str]],
    ) -> list[Exchange]:
        """Return shuffled exchanges about `image` and `recording`, which may disagree."""
        rng, self._recording, self._has_video = self._rng, recording, True
        soundtrack, exchanges = recording.soundtrack, []
        audible = include_ancestors(*(soundtrack.events_by_label if soundtrack else ()))
        off_screen = [name for name in absent_names if self._matcher.find_label(name) in audible]
        second_type = rng.choice(["see", "exists"])
        for question_type, names in (("see", off_screen), (second_type, [])):
            is_visible = rng.random() < _VISIBLE_RATE
            name = rng.choice(image.labels if is_visible else names or absent_names)
            question = self._sample_object_question(question_type, name)
            phrase, evidence = templates.add_article(name), AudioEvidence()
            answer = f"Yes, I see {phrase}." if is_visible else f"No, I don't see {phrase}."
            if question_type == "exists":
                evidence = self._collect_evidence(question)
                answer = answers.format_presence_answer(phrase, is_visible, evidence)
            exchanges.append(Exchange(question_type, question, evidence, answer))
        for question, answer in base_answers:
            evidence = AudioEvidence()
            if question == DESCRIPTION_PROMPT:
                question = rng.choice(self._templates["describe"])
                evidence = self._collect_evidence(question, needs_transcript=True)
                answer = f"{answer} {answers.format_audio_summary(evidence)}"
            elif rng.random() < _UNNEEDED_AUDIO_RATE:
                evidence = self._collect_evidence(question, rng.random() < _IMAGE_TRANSCRIPT_RATE)
            exchanges.append(Exchange("picture", question, evidence, answer))
        for _ in range(max(_IMAGE_TURN_COUNT - len(exchanges), 1)):
            exchanges.append(self._sample_object_sound_exchange(image))
        return rng.sample(exchanges, len(exchanges))

    def _sample_balanced_exchange(self, question_type: str) -> Exchange:
        """Return an exchange. Most comparisons give No, so some are resampled until Yes."""
        is_comparison = question_type in ("before", "after", "both")
        requires_yes = is_comparison and self._rng.random() < _FORCED_YES_RATE
        for _ in range(_MAX_YES_ATTEMPTS):
            exchange = self._sample_exchange(question_type)
            if not requires_yes or exchange.answer.startswith("Yes"):
                break
        return exchange

    def _sample_exchange(self, question_type: str) -> Exchange:
        if question_type in _VISUAL:
            return self._sample_no_video_exchange(question_type)
        if question_type in _SPEECH:
            return self._sample_speech_exchange(question_type)
        question = self._sample_sound_question(question_type)
        evidence = self._collect_evidence(question)
        if not self._has_video and self._rng.random() < _NO_VIDEO_CONTEXT_RATE:
            evidence = replace(evidence, lacks_video=True)
        return _make_exchange(question_type, question, evidence)

    def _collect_evidence(self, question: str, needs_transcript: bool = False) -> AudioEvidence:
        recording, matcher = self._recording, self._matcher
        if recording.soundtrack is None:
            return AudioEvidence(no_audio_reason=describe_missing_audio(self._has_video))
        (text, spans), excerpt = templates.parse_marked_spans(question), None
        # At inference, the gate sometimes requests a transcript that the question does not need.
        if needs_transcript or self._rng.random() < _UNNEEDED_TRANSCRIPT_RATE:
            excerpt = excerpt_transcript(text, recording.transcript, recording.language, matcher)
        subjects = [text[start:end].lower() for start, end in spans]
        return collect_sound_evidence(recording.soundtrack, subjects, excerpt, matcher)

    def _sample_sound_question(self, question_type: str) -> str:
        """Return a question about sounds that are present, faint, absent or unknown."""
        rng, soundtrack = self._rng, self._recording.soundtrack
        choices = self._templates[question_type]
        if question_type in _GENERAL or soundtrack is None:
            labels = rng.sample(list(load_labels()), 2)
            phrases = [templates.sample_label_phrase(label, rng) for label in labels]
            return templates.fill_sound_slots(rng.choice(choices), phrases)
        detected = rng.sample(list(soundtrack.events_by_label), len(soundtrack.events_by_label))
        labels = [
            rng.choice(list(soundtrack.labels))
            if self._sample_flag(_ABSENT_SOUND_RATES, question_type) or not detected
            else detected.pop()
            for _ in range(2)
        ]
        if question_type == "whether" and rng.random() < _FAINT_SOUND_RATE:
            labels[0] = rng.choice(
                list(filter(soundtrack.may_contain, soundtrack.labels)) or labels
            )
        # A template without slots is usable if its sounds are present exactly when labels[0] is.
        present = include_ancestors(*soundtrack.events_by_label)
        usable = [
            template
            for template in choices
            if {label in present for label in self._find_labels(template)} == {labels[0] in present}
        ]
        slotted = [template for template in choices if "{sound}" in template]
        if not slotted or (usable and rng.random() < _SLOTLESS_TEMPLATE_RATE):
            return rng.choice(usable or choices)
        phrases = [
            templates.sample_unknown_sound(rng)
            if self._sample_flag(_UNKNOWN_SOUND_RATES, question_type)
            else templates.sample_label_phrase(label, rng)
            for label in labels
        ]
        return templates.fill_sound_slots(rng.choice(slotted), phrases)

    def _sample_flag(self, rates: dict[str, float], question_type: str) -> bool:
        return self._rng.random() < rates.get(question_type, rates[""])

    def _find_labels(self, template: str) -> list[str | None]:
        text, spans = templates.parse_marked_spans(template)
        return [self._matcher.find_label(text[start:end].lower()) for start, end in spans]

    def _sample_follow_up(self, history: list[Exchange]) -> Iterator[Exchange]:
        """Yield at most one exchange that refers to the last one and reuses its evidence."""
        rng, last_type, evidence = self._rng, history[-1].question_type, history[-1].evidence
        if evidence.detected is None or last_type in _SPEECH | _VISUAL:
            return
        if last_type in ("whether", "working", "when", "count") and evidence.queried[0].sounds:
            base_type = rng.choice([t for t in ("when", "count", "how_long") if t != last_type])
            question_type = f"{base_type}_it"
            answer = answers.format_named_sound_answer(base_type, evidence)
        elif last_type == "first" and evidence.timeline:
            question_type, ((_, phrase), *onsets) = "next", evidence.timeline
            answer = format_adjacent_answer("after", phrase, onsets[0] if onsets else None)
        elif last_type == "what" and rng.random() < _ORDER_FOLLOW_UP_RATE:
            question_type = rng.choice(["next", "when_it"])
            answer = answers.format_general_answer("order", evidence)
        elif last_type == "what" or rng.random() < _WHAT_ELSE_RATE:
            question_type, answer = "what_else", "I don't hear anything else."
            earlier_text = " ".join(exchange.answer for exchange in history)
            if phrases := [f.phrase for f in evidence.detected if f.phrase not in earlier_text]:
                answer = f"I also hear {join_phrases(phrases)}."
        else:
            return
        yield Exchange(question_type, rng.choice(self._templates[question_type]), evidence, answer)

    def _sample_speech_exchange(self, question_type: str) -> Exchange:
        segments = {segment.text: segment for segment in self._recording.transcript}
        stated_facts = [fact for fact in templates.load_facts() if fact.statement in segments]
        is_random = self._sample_flag(_ABSENT_FACT_RATES, question_type) or not stated_facts
        fact = self._rng.choice(templates.load_facts() if is_random else stated_facts)
        if question_type in fact._fields:
            question = getattr(fact, question_type)
        else:
            question = self._rng.choice(self._templates[question_type]).format(topic=fact.topic)
        evidence = self._collect_evidence(question, needs_transcript=True)
        if evidence.no_audio_reason:
            return _make_exchange(question_type, question, evidence)
        answer = answers.format_speech_answer(question_type, evidence, segments.get(fact.statement))
        return Exchange(question_type, question, evidence, answer)

    def _sample_object_question(self, question_type: str, name: str) -> str:
        phrase = templates.add_article(f"[{name}]" if question_type == "exists" else name)
        return self._rng.choice(self._templates[question_type]).format(thing=phrase, name=name)

    def _sample_no_video_exchange(self, question_type: str) -> Exchange:
        name = self._rng.choice(templates.OBJECT_NAMES)
        question = self._sample_object_question(question_type, name)
        if question_type in ("see", "picture"):
            prefix = "No," if question_type == "see" else f"{CANNOT_TELL}:"
            answer = f"{prefix} this file has no picture."
            return Exchange(question_type, question, AudioEvidence(lacks_video=True), answer)
        evidence = self._collect_evidence(question, needs_transcript=question_type == "describe")
        evidence = replace(evidence, lacks_video=True)
        if question_type == "describe":
            return Exchange("describe", question, evidence, answers.format_audio_summary(evidence))
        return _make_exchange("whether", question, evidence)

    def _sample_object_sound_exchange(self, image: TrainingImage) -> Exchange:
        """Usually ask whether the visible object is audible, which the image must not decide."""
        rng, label = self._rng, self._matcher.find_label(image.labels[0])
        if label is None or rng.random() < _OFF_TOPIC_RATE:
            question_types = ["what", "working", "who", "unknowable", "question", "question"]
            return self._sample_exchange(rng.choice(question_types))
        template = rng.choice([t for t in self._templates["whether"] if "{sound}" in t])
        question = templates.fill_sound_slots(template, [templates.sample_label_phrase(label, rng)])
        return _make_exchange("whether", question, self._collect_evidence(question))


def _make_exchange(question_type: str, question: str, evidence: AudioEvidence) -> Exchange:
    """Return the exchange with the target answer to a question about sounds."""
    evidence = replace(evidence, relation=templates.DIRECTION_BY_TYPE.get(question_type))
    if evidence.no_audio_reason:
        answer = answers.format_no_audio_answer(question_type, evidence.no_audio_reason)
    elif question_type in _GENERAL:
        answer = answers.format_general_answer(question_type, evidence)
    else:
        answer = answers.format_named_sound_answer(question_type, evidence)
    return Exchange(question_type, question, evidence, answer)
