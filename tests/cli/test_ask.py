import json
import shutil


def test_evidence_is_printed_below_the_answer(run_cli, example):
    status, stdout, _ = run_cli("ask", example, "Can you hear an alarm?")
    answer, *evidence = stdout.splitlines()
    assert status == 0 and answer.startswith("Yes")
    assert any(line.startswith("  0:06-") and "alarm" in line for line in evidence)


def test_json_has_the_documented_fields(run_cli, example):
    questions = "What do you hear?", "What does he say?", "What is drawn?"
    _, stdout, _ = run_cli("ask", example, *questions, "--json")
    audio_answer, speech_answer, visual_answer = map(json.loads, stdout.splitlines())
    fields = "media question answer cannot_tell audio_score sounds speech frames ocr_text warnings"
    assert list(audio_answer) == fields.split()
    assert list(audio_answer["sounds"][0]) == ["label", "start", "end", "score"]
    assert list(speech_answer["speech"][0]) == [
        "start",
        "end",
        "text",
        "speaker",
        "words",
        "language",
        "mean_log_probability",
        "no_speech_probability",
    ]
    assert audio_answer["audio_score"] > 0.5 > visual_answer["audio_score"]


def test_batch_paths_are_relative_to_the_batch_file(run_cli, example, tmp_path):
    shutil.copy(example, tmp_path / "é 1.mp4")
    rows = [
        {"media": name, "question": "Is anyone talking?"} for name in ("missing.mp4", "é 1.mp4")
    ]
    (tmp_path / "rows.jsonl").write_text("\r\n".join([*map(json.dumps, rows), "{"]), "utf-8-sig")
    status, stdout, _ = run_cli("ask", "--batch", tmp_path / "rows.jsonl")
    failure, answer, parse_failure = map(json.loads, stdout.splitlines())
    assert status == 1 and "line 3" in parse_failure["error"]
    assert list(failure) == ["media", "error"] and answer["answer"].startswith("Yes")


def test_chat_answers_each_line_until_quit(run_cli, example):
    _, stdout, _ = run_cli(
        "chat", example, stdin="Can you hear a cat?\n\nquit\nCan you hear an alarm?\n"
    )
    assert stdout.startswith("No") and "Yes" not in stdout
