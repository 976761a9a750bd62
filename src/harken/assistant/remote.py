"""The generator that lets a remote model write the answer of one modality's own generator."""

from dataclasses import dataclass
from typing import Any, override

from harken.assistant.generators import AnswerGenerator, mark_denial
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.query import Modality, QuestionType
from harken.generators.remote.answerer import RemoteAnswerer, RemoteQuestion
from harken.generators.structured.findings import AudioEvidence
from harken.generators.visual.frame_selection import select_frame_times

# Code measures counts, times and order. A model could only copy those answers, or corrupt them.
_OPEN_TYPES = {QuestionType.CONTENT, QuestionType.DESCRIPTION}
_SOUND_TYPES = {
    QuestionType.SOUNDS,
    QuestionType.HAS_SOUND,
    QuestionType.PRESENCE,
    QuestionType.SOURCE,
    QuestionType.DESCRIPTION,
}


@dataclass(frozen=True)
class RemoteGenerator(AnswerGenerator[Any]):
    """Wraps `local`, which retrieves the evidence, and answers if `answerer` does not."""

    local: AnswerGenerator[Any]
    answerer: RemoteAnswerer

    @classmethod
    def wrap(cls, local: AnswerGenerator[Any], answerer: RemoteAnswerer) -> RemoteGenerator:
        """Return a generator for the same question as `local`."""
        return cls(local.plan, local.recording, local.history, local.models, local, answerer)

    @override
    def retrieve_evidence(self) -> Any:
        return self.local.retrieve_evidence()

    @override
    def generate_answer(self, evidence: Any) -> GeneratedAnswer:
        """Return the remote model's verified answer, or else that of `local`. Raise ModelError."""
        plan, modality = self.plan, self.local.modality
        history = [(turn.plan.question, turn.truncate_answer()) for turn in self.history]
        question = RemoteQuestion(plan.question, plan.form, history)
        answer = None
        if modality is Modality.SOUND:
            return self._reword_finding(question, evidence)
        if plan.question_type in _OPEN_TYPES:
            if modality is Modality.VISUAL:
                answer = self._answer_from_frames(question, evidence)
            elif modality and evidence:
                answer = self.answerer.answer_from_text(question, evidence)
        return mark_denial(answer, plan.form) if answer else self.local.generate_answer(evidence)

    def _reword_finding(self, question: RemoteQuestion, evidence: AudioEvidence) -> GeneratedAnswer:
        finding = self.local.generate_answer(evidence)
        # A model tends to drop a hedge or a negation, which no check of its words would notice.
        is_certain = all(
            item.is_confident for item in [*(evidence.detected or ()), *evidence.queried]
        )
        is_affirmative = finding.sounds and not (finding.cannot_tell or finding.is_negative)
        if is_certain and is_affirmative and self.plan.question_type in _SOUND_TYPES:
            return self.answerer.answer_from_sounds(question, finding) or finding
        return finding

    def _answer_from_frames(self, question: RemoteQuestion, context: Any) -> GeneratedAnswer | None:
        recording, is_summary = self.recording, question.form is AnswerForm.SUMMARY
        if (
            not recording.media.has_video
            or question.form is AnswerForm.TIME  # A search of all frames finds the time.
            or not (is_summary or self.models.visual_answerer.is_visible(question.text))
            or not self.answerer.client.accepts_images
        ):
            return None
        can_rank = not is_summary and not recording.analysis.analysers.is_light()
        query = question.text if can_rank else None
        times = select_frame_times(recording, context.focus_spans, query)
        return self.answerer.answer_from_frames(question, recording, times)
