"""The path of a question, which single questions, streams and batches all take."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from harken.analysis.recording import Recording
from harken.assistant.caveats import build_caveat, remove_caveat
from harken.assistant.composition import build_record, compose_answer, merge_parts
from harken.assistant.generators import select_generators
from harken.assistant.input_validation import replace_surrogates, validate_text
from harken.assistant.models import Models
from harken.assistant.planner import Turn, plan_query
from harken.assistant.verification import split_sentences, verify_answer
from harken.errors import UsageError
from harken.generators.query import QueryPlan, QuestionType
from harken.records import Answer

MAX_HISTORY_TURNS = 3  # As in the HEAR paper.


class Conversation:
    """A dialogue that continues the (question, answer) pairs in `history`.

    It retains the analysis and the last three turns. `last` is the latest answer.
    """

    def __init__(
        self, models: Models, recording: Recording, history: Iterable[tuple[str, str]] = ()
    ) -> None:
        self.last: Answer | None = None
        self._models, self._recording = models, recording
        self._unplanned = deque((validate_text(question), answer) for question, answer in history)
        turn_count = MAX_HISTORY_TURNS
        if models.is_hear_checkpoint:
            turn_count = models.hear_answerer.model.settings.history
        self._history: deque[Turn] = deque(maxlen=turn_count)

    def ask(self, question: str) -> Answer:
        """Return the answer to `question`. Raise `UsageError` or `MediaError`."""
        deque(self.stream(question), maxlen=0)
        assert self.last is not None
        return self.last

    def stream(self, question: str) -> Iterator[str]:
        """Yield each sentence once it is verified. Afterwards, `last` has the whole answer."""
        question, models = validate_text(question), self._models
        self._reopen_if_grown()
        history = self._replay_history()

        plan = plan_query(question, self._recording, history, models)
        recording = self._recording.select_span(plan.span)
        generators = select_generators(plan, recording, history, models)
        if answerer := models.remote_answerer:
            from harken.assistant.remote import RemoteGenerator  # It imports an HTTP client.

            generators = [RemoteGenerator.wrap(generator, answerer) for generator in generators]
        # Lazy: a modality is analysed only if `compose_answer` asks for its candidate.
        candidates = (
            verify_answer(generator.generate_answer(generator.retrieve_evidence()))
            for generator in generators
        )
        parts, separator = [], ""
        for part in compose_answer(plan, candidates, history):
            recording.analysis.report_warnings()  # They are logged before the text.
            parts.append(part)
            for sentence in split_sentences(part.text):
                yield separator + sentence
                separator = " "

        caveat = build_caveat(plan, recording, merge_parts(parts))
        self.last = build_record(question, plan, merge_parts([*parts, caveat]), recording)
        self._append_turn(plan, self.last.answer)
        if caveat.text:
            yield separator + caveat.text

    def _reopen_if_grown(self) -> None:
        """Raise `MediaError` if the file was edited, and reopen it if it only grew."""
        self._recording.media.check_unchanged()
        if self._recording.media.has_grown():
            self._recording = self._recording.reopen()

    def _replay_history(self) -> tuple[Turn, ...]:
        """Return the last turns. All are planned, as a chain of follow-ups depends on its first."""
        while self._unplanned:
            question, answer = self._unplanned[0]
            with suppress(UsageError):  # A rejected question must not end the conversation.
                plan = plan_query(question, self._recording, self._history, self._models)
                self._append_turn(plan, answer)
            self._unplanned.popleft()
        return tuple(self._history)

    def _append_turn(self, plan: QueryPlan, answer: str) -> None:
        if plan.question_type not in (QuestionType.THANKS, QuestionType.GREETING):
            self._history.append(Turn(plan, replace_surrogates(remove_caveat(answer))))
