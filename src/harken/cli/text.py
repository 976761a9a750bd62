"""`harken fix` and `harken score`, which read captions or answers, and `harken setup`."""

import sys
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from typer import Argument, Option

from harken.cli import console, options
from harken.errors import UsageError
from harken.files import check_output_file, write_atomically


def fix_captions(
    file: Annotated[
        Path | None,
        Argument(description="A text, CSV, JSON or JSON Lines file. By default, stdin."),
    ] = None,
    diff: Annotated[
        bool,
        Option("--diff", description="Print only the changed captions, with [-deletions-] marked."),
    ] = False,
    column: Annotated[str | None, Option(description="The captions' column or field.")] = None,
    format: Annotated[
        Literal["text", "csv", "json", "jsonl"] | None,
        Option(description="By default, inferred from the file extension or the first line."),
    ] = None,
    out: Annotated[Path | None, Option(description="Write to this file.")] = None,
    overwrite: options.OverwriteOption = False,
    model: Annotated[Path | None, Option(description="A trained corrector's directory.")] = None,
) -> None:
    """Delete false repetitions and incomplete endings from captions."""
    from harken.correction import load_corrector
    from harken.correction.files import correct_block
    from harken.formats.rewriting import FORMATS_BY_EXTENSION, read_fragment_blocks

    file = None if file == Path("-") else file
    input_format = format or FORMATS_BY_EXTENSION.get(file.suffix.lower()[1:] if file else "")
    if diff and file and out and out.resolve() == file.resolve():
        raise UsageError(f"--diff would replace {file} with its changes. Choose another --out.")
    if out:
        check_output_file(out, overwrite)
    corrector = load_corrector(model)
    with ExitStack() as stack:
        sink = sys.stdout.buffer
        if out:
            sink = stack.enter_context(stack.enter_context(write_atomically(out)).open("wb"))
        stdin = cast(BufferedReader, sys.stdin.buffer)
        source = stack.enter_context(file.open("rb")) if file else stdin
        for block in read_fragment_blocks(source, str(file or "The input"), input_format, column):
            sink.write(correct_block(block, corrector, diff=diff).encode(errors="backslashreplace"))
            sink.flush()


def score_hypotheses(
    hypotheses: Annotated[list[Path], Argument(description="Each system's answers or captions.")],
    refs: Annotated[Path, Option(description="The references.")],
    protocol: Annotated[
        str | None, Option(description="coco, dstc7 or dstc8. By default, inferred, or else coco.")
    ] = None,
    column: Annotated[str | None, Option(description="The hypotheses' column or field.")] = None,
    refs_column: Annotated[
        list[str] | None, Option(description="A column or field of references. Repeatable.")
    ] = None,
    metrics: Annotated[
        str | None,
        Option(
            description="Any of bleu, meteor, rouge_l, cider, spice, spider, spider_fl, fense, "
            "fense_original and sbert_sim, joined by commas. By default, the first four."
        ),
    ] = None,
    turns: Annotated[str, Option(description="The turns to score: last or all.")] = "last",
    first_reference: Annotated[
        bool, Option("--first-reference", description="Use only each item's first reference.")
    ] = False,
    subset: Annotated[
        bool, Option("--subset", description="Ignore references that have no hypothesis.")
    ] = False,
    frequencies: Annotated[
        Path | None, Option(description="References to take CIDEr's document frequencies from.")
    ] = None,
    compare: Annotated[
        Path | None, Option(description="Another system's output, for paired bootstrap intervals.")
    ] = None,
    audio_questions: Annotated[
        bool, Option("--audio-questions", description="Also score the audio questions separately.")
    ] = False,
    per_item: Annotated[bool, Option("--per-item", description="Also score each item.")] = False,
    intervals: Annotated[
        bool | None,
        Option(
            "--intervals/--no-intervals",
            description="Give 95% bootstrap intervals. By default, in a table of systems.",
        ),
    ] = None,
    fix: Annotated[
        bool, Option("--fix", description="Also score each system after `harken fix`.")
    ] = False,
    corrector: Annotated[
        Path | None, Option(description="A trained corrector's directory. Implies --fix.")
    ] = None,
    detector: Annotated[
        Literal["original", "harken"] | None,
        Option(description="spider_fl's fluency detector. By default, the original if on disk."),
    ] = None,
    fense_encoder: Annotated[
        str | None, Option(description="Another Sentence-BERT for fense_original and sbert_sim.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(description="A system's name in the table. Give one for each.")
    ] = None,
    format: Annotated[
        Literal["text", "markdown", "csv", "latex", "json"] | None,
        Option(description="Print a table with a row for each system."),
    ] = None,
    json: Annotated[bool, Option("--json", description="Print one JSON object.")] = False,
) -> None:
    """Score one or more systems' answers or captions against references."""
    from harken import evaluation
    from harken.evaluation.results import format_scores_json, format_scores_table

    if json and format not in (None, "json"):
        raise UsageError(f"--json conflicts with --format {format}. Pass one of them.")
    if name and not len(name) == len(set(name)) == len(hypotheses):
        raise UsageError(f"Give a distinct --name for each of the {len(hypotheses)} systems.")
    keywords: dict[str, Any] = {
        "protocol": protocol,
        "column": column,
        "refs_column": refs_column or (),
        "metrics": metrics,
        "per_item": per_item,
        "turns": turns,
        "first_reference": first_reference,
        "subset": subset,
        "frequencies": frequencies,
        "compare": compare,
        "audio_questions": audio_questions,
        "detector": detector,
        "fense_encoder": fense_encoder,
    }
    with console.show_progress(logged_stage="Parsing"):
        if len(hypotheses) > 1 or fix or corrector or name or format:
            systems = evaluation.score_systems(
                dict(zip(name, hypotheses, strict=True)) if name else hypotheses,
                refs,
                fix=fix,
                corrector=corrector,
                intervals=intervals is not False,
                **keywords,
            )
            scores = next(iter(systems.values()))
            output = evaluation.format_scores(systems, "json" if json else format or "text")
        else:
            scores = evaluation.score(hypotheses[0], refs, intervals=bool(intervals), **keywords)
            output = (format_scores_json(scores) if json else format_scores_table(scores)) + "\n"
    for reason in scores.undefined.values():
        console.print_error(reason)
    print(output, end="")


def set_up_metric(
    metric: Annotated[
        Literal["spice", "fense"],
        Argument(description="spice for SPICE's parser, or fense for the original FENSE's models."),
    ],
) -> None:
    """Download and check what SPICE or the original FENSE needs."""
    from harken import evaluation

    evaluation.set_up_metric(metric)
    console.print_message(f"{metric} is set up.")
