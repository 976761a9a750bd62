"""Answers about sound events: which, whether, when, how long, how often and in what order."""

from collections.abc import Sequence
from dataclasses import replace

from harken.analysis.sound.labels import is_speech
from harken.analysis.sound.soundtrack import ISOLATED_SCORE_THRESHOLD, LIKELY_SCORE_THRESHOLD
from harken.analysis.spans import Span
from harken.formats.timestamps import format_timestamp
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.query import QueryPlan, QuestionType, Relation
from harken.generators.structured.comparison import compare_values, format_verdict
from harken.generators.structured.findings import AudioEvidence, Finding
from harken.generators.structured.phrases import (
    CANNOT_TELL,
    UNRECOGNISED,
    format_adjacent_answer,
    format_claim,
    format_count,
    format_detected_sounds,
    format_duration,
    format_onset,
    format_order,
    format_timeline,
    format_times,
    join_phrases,
)

_MIN_THROUGHOUT_FRACTION = 0.8  # Heuristic.
_GENERAL_TYPES = {
    QuestionType.SOUNDS,
    QuestionType.HAS_SOUND,
    QuestionType.IS_SILENT,
    QuestionType.TIMELINE,
    QuestionType.FIRST,
    QuestionType.LAST,
    QuestionType.DESCRIPTION,
}
_UNMEASURED_TYPES = {QuestionType.CONTENT, QuestionType.PROPERTY, QuestionType.HAS_TEXT}


def generate_sound_answer(
    plan: QueryPlan, evidence: AudioEvidence, extent: Span
) -> GeneratedAnswer:
    """Return the answer to `plan` from the sound events in the span `extent`."""
    if evidence.no_audio_reason:
        return _report_no_audio(plan, evidence.no_audio_reason)
    if plan.question_type == QuestionType.VOICE:
        answer = _describe_voices(plan, evidence)
    elif plan.question_type in _UNMEASURED_TYPES:
        answer = _create_abstention(evidence)
    elif plan.question_type in _GENERAL_TYPES or not evidence.queried:
        answer = _answer_general_question(plan, evidence, extent)
    elif plan.question_type == QuestionType.SOURCE:
        answer = _identify_source(evidence)
    elif plan.question_type == QuestionType.PRESENCE:
        answer = _answer_presence(plan, evidence.queried)
    else:
        answer = _answer_about_events(plan, evidence, extent)
    return replace(answer, sounds=tuple(evidence.sounds))


def describe_other_sounds(evidence: AudioEvidence, earlier_text: str) -> GeneratedAnswer:
    """Return the detected sounds that `earlier_text` does not name; no text if there are none."""
    findings = [item for item in evidence.detected or () if item.phrase not in earlier_text]
    remaining = AudioEvidence(findings)
    text = format_detected_sounds(remaining) if findings else ""
    return GeneratedAnswer(text, sounds=tuple(remaining.sounds))


def _report_no_audio(plan: QueryPlan, reason: str) -> GeneratedAnswer:
    if plan.question_type in _UNMEASURED_TYPES:
        return GeneratedAnswer(f"{CANNOT_TELL}: {reason}.", cannot_tell=True)
    verdict = ""
    if plan.form == AnswerForm.YES_NO:
        verdict = format_verdict(plan.question_type == QuestionType.IS_SILENT)
    return _create_denial(f"{verdict}{reason}.".capitalize())


def _state_finding(finding: Finding) -> str:
    """Return a claim that is as strong as the finding's score."""
    if finding.score < ISOLATED_SCORE_THRESHOLD:
        return f"I find only weak evidence of {finding.phrase}"
    return format_claim(finding)


def _create_denial(text: str) -> GeneratedAnswer:
    return GeneratedAnswer(text, is_negative=True, is_provisional=True)


def _create_abstention(evidence: AudioEvidence) -> GeneratedAnswer:
    sounds = format_detected_sounds(evidence) if evidence.detected else UNRECOGNISED
    return GeneratedAnswer(f"{CANNOT_TELL} that from the sound. {sounds}", cannot_tell=True)


def _describe_voices(plan: QueryPlan, evidence: AudioEvidence) -> GeneratedAnswer:
    voices = [item for item in evidence.detected or () if is_speech(item.sounds[0].label)]
    if not voices:
        return (
            _create_abstention(evidence)
            if evidence.detected
            else _create_denial("I don't hear anyone speaking.")
        )
    description = format_detected_sounds(AudioEvidence(voices))
    if plan.form == AnswerForm.OPEN:
        return GeneratedAnswer(f"{description} {CANNOT_TELL} who it is.", is_provisional=True)
    return GeneratedAnswer(description)


def _answer_general_question(
    plan: QueryPlan, evidence: AudioEvidence, extent: Span
) -> GeneratedAnswer:
    """Return the answer to a question that names no sound, or asks about all of them."""
    description, question_type = format_detected_sounds(evidence), plan.question_type
    if question_type in (QuestionType.HAS_SOUND, QuestionType.IS_SILENT):
        verdict = f"{format_verdict(question_type == QuestionType.HAS_SOUND)}it has sound."
        return GeneratedAnswer(f"{verdict} {description}" if evidence.detected else verdict)
    if not (findings := evidence.detected):
        return GeneratedAnswer(description, cannot_tell=True)
    match question_type:
        case QuestionType.SOUNDS | QuestionType.SOURCE | QuestionType.DESCRIPTION:
            return GeneratedAnswer(description)
        case QuestionType.FIRST | QuestionType.LAST:
            onset = evidence.timeline[0 if question_type == QuestionType.FIRST else -1]
            return GeneratedAnswer(f"The {question_type} sound is {format_onset(*onset)}.")
        case QuestionType.TIMELINE | QuestionType.ORDER | QuestionType.ONSET:
            return GeneratedAnswer(format_timeline(evidence))
        case QuestionType.DURATION | QuestionType.COUNT if plan.form == AnswerForm.CHOICE:
            return _compare_findings(plan, findings)
    if len(findings) == 1 and question_type != QuestionType.PRESENCE:  # "It" can only be that.
        return _answer_about_events(plan, replace(evidence, queried=findings), extent)
    return _create_abstention(evidence)


def _identify_source(evidence: AudioEvidence) -> GeneratedAnswer:
    finding = evidence.queried[0]
    if not finding.sounds:
        sounds = format_detected_sounds(evidence) if evidence.detected else UNRECOGNISED
        return GeneratedAnswer(f"{CANNOT_TELL} what that is. {sounds}", cannot_tell=True)
    start, end = finding.sounds[0].start, finding.sounds[-1].end
    concurrent = [
        other
        for other in evidence.detected or ()
        if other.phrase != finding.phrase
        and any(s.start < end and start < s.end and not is_speech(s.label) for s in other.sounds)
    ]
    text = f"It {'sounds like' if finding.is_confident else 'may be'} {finding.phrase}."
    if concurrent:
        text += f" At the same time, {format_detected_sounds(AudioEvidence(concurrent))}"
    return GeneratedAnswer(text)


def _report_absence(plan: QueryPlan, absent: Sequence[Finding]) -> GeneratedAnswer:
    if unknown := [finding.phrase for finding in absent if not finding.has_label]:
        text = f"{CANNOT_TELL}: {unknown[0]} is not among the sounds that I know."
        return GeneratedAnswer(text, cannot_tell=True)
    phrases = join_phrases(list(dict.fromkeys(finding.phrase for finding in absent)), "or")
    has_verdict = plan.form == AnswerForm.YES_NO or plan.question_type == QuestionType.PRESENCE
    return _create_denial(f"{'No, ' * has_verdict}I don't hear {phrases}.")


def _answer_presence(plan: QueryPlan, findings: Sequence[Finding]) -> GeneratedAnswer:
    """Return whether any of `findings` is present, or for a choice, which."""
    present = sorted((item for item in findings if item.sounds), key=lambda item: -item.score)
    if not present:
        return _report_absence(plan, findings)
    best, verdict = present[0], "" if plan.form == AnswerForm.CHOICE else "Yes, "
    others = [f", and {_state_finding(item)}" for item in present if item.phrase != best.phrase]
    others += [
        f", but not {item.phrase}" for item in findings if item.has_label and not item.sounds
    ]
    if best.score < ISOLATED_SCORE_THRESHOLD:
        text = f"{verdict and 'Yes, possibly: '}{_state_finding(best)}{''.join(others)}."
    else:
        ending = "".join(others) or ("" if best.is_confident else ", but I'm not sure")
        text = f"{verdict}{_state_finding(best)} {format_times(best)}{ending}."
    return GeneratedAnswer(text, is_provisional=best.score < LIKELY_SCORE_THRESHOLD)


def _answer_about_events(plan: QueryPlan, evidence: AudioEvidence, extent: Span) -> GeneratedAnswer:
    """Return the answer to a question that presumes that its sounds are present."""
    findings = list({finding.phrase: finding for finding in evidence.queried}.values())
    if absent := [finding for finding in findings if not finding.sounds]:
        return _report_absence(plan, absent)
    finding, claim = findings[0], _state_finding(findings[0])
    match plan.question_type:
        case QuestionType.PRESENCE_ALL:
            return GeneratedAnswer(f"Yes, {', and '.join(map(_state_finding, findings))}.")
        case QuestionType.OFFSET:
            return GeneratedAnswer(f"{claim} until {format_timestamp(finding.sounds[-1].end)}.")
        case QuestionType.THROUGHOUT:
            is_true = finding.duration >= _MIN_THROUGHOUT_FRACTION * (extent.end - extent.start)
            verdict = format_verdict(is_true) * (plan.form == AnswerForm.YES_NO)
            amount = f"for about {format_duration(finding)}, {format_times(finding)}"
            return GeneratedAnswer(f"{verdict}{claim} {amount}.", is_negative=not is_true)
        case QuestionType.DURATION | QuestionType.COUNT:
            return _compare_findings(plan, findings)
        case QuestionType.ORDER:
            return _answer_order(plan, replace(evidence, queried=findings))
    claims = [f"{_state_finding(item)} {format_times(item)}" for item in findings]
    return GeneratedAnswer(f"{', and '.join(claims)}.")


def _compare_findings(plan: QueryPlan, findings: Sequence[Finding]) -> GeneratedAnswer:
    """Return the findings' durations or counts, after the verdict if the question compares."""
    is_duration = plan.question_type == QuestionType.DURATION
    values = [finding.duration if is_duration else len(finding.sounds) for finding in findings]
    amounts = [
        f"for about {format_duration(finding)}" if is_duration else format_count(finding)
        for finding in findings
    ]
    clauses = [f"{_state_finding(f)} {amount}" for f, amount in zip(findings, amounts, strict=True)]
    text, reference = f"{', and '.join(clauses)}.", plan.quantity
    if len(findings) == 1 and not is_duration:
        text = f"{clauses[0]}, {format_times(findings[0])}."
        if reference is None and plan.relation == Relation.GREATER:  # "Does it repeat?"
            reference = 1
    elif len(findings) > 1 and reference is None:
        if len(set(amounts)) == 1:  # A difference below the stated precision is noise.
            values = [values[0]] * len(values)
        reference = values[1]
    if plan.form == AnswerForm.YES_NO and reference is not None:
        is_true = compare_values(values[0], plan.relation, reference, is_duration=is_duration)
        return GeneratedAnswer(format_verdict(is_true) + text, is_negative=not is_true)
    if plan.form == AnswerForm.CHOICE and len(set(values)) > 1:
        selected = findings[values.index((min if plan.relation == Relation.LESS else max)(values))]
        return GeneratedAnswer(f"{selected.phrase.capitalize()}. {text}")
    return GeneratedAnswer(text)


def _answer_order(plan: QueryPlan, evidence: AudioEvidence) -> GeneratedAnswer:
    relation = "before" if plan.relation == Relation.LESS else "after"
    if not (order := replace(evidence, relation=relation).order):
        if plan.form != AnswerForm.OPEN and evidence.timeline:  # The other event has no label.
            return GeneratedAnswer(f"{CANNOT_TELL}. {format_timeline(evidence)}", cannot_tell=True)
        onset = evidence.find_adjacent_sound(finding := evidence.queried[0], relation)
        text = format_adjacent_answer(relation, finding.phrase, onset)
        return GeneratedAnswer(text, is_negative=onset is None)
    is_true, first, second = order
    text = f"I hear {format_order(first, second)}."
    if plan.relation == Relation.EQUAL:
        is_true = any(
            a.start < b.end and b.start < a.end for a in first.sounds for b in second.sounds
        )
        text = f"I hear {first.phrase} {format_times(first)}, "
        text += f"and {second.phrase} {format_times(second)}."
    has_verdict = plan.form == AnswerForm.YES_NO and plan.relation != Relation.NONE
    return GeneratedAnswer(format_verdict(is_true) * has_verdict + text)
