import io
import subprocess
import sys

import pytest

from harken.cli import main

# The text between « and » must be deleted, and every other byte preserved.
MARKED_FILES = {
    "lines.txt": "\ufeffA dog barks« and a».\r\n\r\nrain falls\rrain falls« and rain falls»",
    "empty.txt": "",
    "dcase.csv": 'file_name,caption_predicted,caption_1\r\n"rain and a","A ""big"" dog barks«, '
    'and a»",rain falls and a\r\n\r\nb.wav, rain falls« and a»,\r\nshort.wav\r\n',
    "excel.CSV": "\ufeffCaptions\nFile; Caption 1 ;Caption 2;\n"
    '1;a dog barks«, and a»;"rain falls« and a»\nwind blows";\n',
    "lone.csv": 'caption\nrain falls, a dog barks« and a»\n"wind blows« and a»"\n',
    "tabs.tsv": "id\ttext\tscore\n\ta dog barks« and a»\t1,50\n",
    "coco.json": '{"info": {"description": "rain and a"},\n "annotations": [\n'
    '\t{"id": 1.50, "caption" : "a dog barks in a caf\\u00e9« and a»"},{"caption": null}]}',
    "lines.json": '{"media": "a", "error": "rain and a"}\n{"caption": "rain falls« and a»"}\n',
    "list.jsonl": '[\n{"caption": "rain falls« and a»"}\n]\n',
    "beam.csv": "file_name,caption,model_caption_beam_3\n1.wav,a dog barks,a dog barks\n",
    "title.csv": "Run 3\n\nfile,caption,output of the best run\n1,a dog barks,a dog barks\n",
    "lists.csv": 'id,captions\n1,"[\'a dog barks« and a»\', ""rain falls« and a»""]"\n',
    "cues.txt": "[music] a dog barks« and a»\n",
    "prose.txt": "a man reads a sign, text\nrain, wind, a dog barks« and a»\n",
    "list.json": '\ufeff["a dog barks in a café« and a»", "it\\/rains"]\n',
    "by_id.json": '{"a.wav": "a dog barks« and a»", "b.wav": ["rain falls« and a»"]}',
    "rows.jsonl": '{"media":"rain and a","caption":"a dog barks« and a»"}\n\n'
    '{"media": "b", "error": "rain and a"}\n"rain falls« and a»"\n',
}


def get_input_bytes(marked_text):
    return marked_text.replace("«", "").replace("»", "").encode()


def get_expected_bytes(marked_text):
    return "".join(part.split("»")[-1] for part in marked_text.split("«")).encode()


@pytest.fixture
def run_fix(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)

    def run_command(arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["harken", "fix", *arguments.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as system_exit:
            main()
        return system_exit.value.code, *capsysbinary.readouterr()

    return run_command


@pytest.mark.parametrize("name", MARKED_FILES)
def test_file_changes_only_by_the_deleted_words(run_fix, tmp_path, name):
    (tmp_path / name).write_bytes(get_input_bytes(MARKED_FILES[name]))
    assert run_fix(name) == (0, get_expected_bytes(MARKED_FILES[name]), b"")
    assert run_fix(f"{name} --out ./{name}")[0] == (2 if MARKED_FILES[name] else 0)
    assert (tmp_path / name).read_bytes() == get_input_bytes(MARKED_FILES[name])
    assert run_fix(f"{name} --out {name} --overwrite") == (0, b"", b"")
    assert (tmp_path / name).read_bytes() == get_expected_bytes(MARKED_FILES[name])


@pytest.mark.parametrize("name", sorted(MARKED_FILES.keys() - {"lone.csv"}))
def test_stdin_format_is_inferred(run_fix, name):
    assert run_fix("", get_input_bytes(MARKED_FILES[name])) == (
        0,
        get_expected_bytes(MARKED_FILES[name]),
        b"",
    )


def test_column_option_applies_to_stdin(run_fix):
    marked_text = "caption,my guess\nrain and a,rain falls« and a»\n"
    assert run_fix("--column My_Guess", get_input_bytes(marked_text))[1] == get_expected_bytes(
        marked_text
    )


def test_diff_numbers_the_changed_lines_across_blocks(run_fix):
    stdout = run_fix("--diff", b"rain falls\r\n" * 30000 + b"A dog barks, and a.\n")[1]
    assert stdout == b"30001: A dog barks[-, and a-].\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        ("absent.txt", b"", 1, "absent.txt"),
        ("", b"rain\ncaf\xe9\n", 1, "line 2 holds the byte 0xe9"),
        ("--format csv", b"a,b\n1,2\n", 1, "--column"),
        ("--format csv", b'id,caption\n1,"rain\n', 1, "line 2 is not valid CSV"),
        ("--format csv", b"id,caption\n1,rain, wind\n", 1, "line 2 has 3 cells"),
        ("--format json", b'[{"id": "a"}]', 1, "no field named caption"),
        ("--format jsonl", b'{"caption": "a"}\n{', 1, "line 2, column 2 is not valid JSON"),
        ("--format jsonl --column guess", b'{"caption": "a"}', 1, "no field named guess"),
        ("--column guess", b"", 2, "no columns"),
        ("--model .", b"", 1, "no corrector.safetensors"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(
    run_fix, tmp_path, arguments, stdin, status, message
):
    actual_status, _, stderr = run_fix(f"{arguments} --out fixed", stdin)
    assert (actual_status, stderr.count(b"\n"), list(tmp_path.iterdir())) == (status, 1, [])
    assert message in stderr.decode()


def test_line_is_corrected_before_the_pipe_closes():
    command = [sys.executable, "-c", "from harken.cli import main; main()", "fix"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"a dog barks and a\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"a dog barks\n"


@pytest.mark.parametrize("stdin", [b"1.wav,a dog barks,a dog barks\n" * 2, b"id\tguess\n1\train\n"])
def test_table_without_caption_column_is_not_corrected_as_text(run_fix, stdin):
    status, stdout, stderr = run_fix("", stdin)
    assert (status, stdout) == (1, b"") and b"delimited like a table" in stderr


def test_diff_escapes_control_characters(run_fix):
    assert run_fix("--diff", b"\x1b a dog barks and a\n")[1] == b"1: \\x1b a dog barks[- and a-]\n"
