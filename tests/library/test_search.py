import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harken.analysis.sound.labels import include_ancestors
from harken.analysis.spans import FULL_SPAN
from harken.library import retrieval
from harken.library.events import EventIndex
from harken.library.hits import HIT_TYPE, find_overlaps, subtract_hits
from harken.library.parts import RECORD_TYPES, build_text_part, build_visual_part
from harken.library.phrases import PhraseEncoder
from harken.library.query import parse_query
from harken.library.search import Search
from harken.library.store import IndexStore, Part, PartKey
from harken.library.tables import IndexedFile, TableCache
from harken.library.vectors import (
    compute_hamming_distances,
    fit_sign_decoder,
    pack_signs,
    quantize_vectors,
    select_candidates,
)
from harken.media import Media
from harken.records import Speech, Word
from harken.vectors import normalize_rows

SENTENCES = [
    "We have to be at the airport by six.",
    "The dog was barking all night.",
    "He works for Doctors Without Borders.",
    "他是美國第二大有線電視運營商",
    "The invoice is for twenty-five thousand euros.",
    "Cozette was waiting outside.",
    "Hurstwood counted the money.",
    "Katherine played the loot.",
    "It was a late knight.",
]
TIMED_WORDS = [Word(200, 201, "Well,"), Word(201, 202, "thanks,"), Word(207, 208, "Zbigniew.")]
EVENTS = {
    "garden": [(24, 27, "baby laughter"), (48, 51, "bark"), (72, 75, "aircraft")],
    "holiday": [(2, 5, "bark"), (32, 35, "bark")],
    "storm": [(0, 12, "rain"), (1, 5, "bark"), (20, 24, "siren"), (21, 24, "piano")],
}
FAINT_SCORES = {"piano": 0.05}


@pytest.fixture(scope="module")
def search(assistant, example):
    """Search EVENTS, SENTENCES from 100 s of "garden", and "holiday", with a house from 30 s."""
    models = assistant.models
    encoder, files = PhraseEncoder(models.analysers, models.matcher), []
    parts = {
        name: {
            "sound": Part(
                np.array(
                    [
                        (
                            start,
                            end,
                            encoder.labels.index(label),
                            FAINT_SCORES.get(event_label, 0.9),
                        )
                        for start, end, event_label in events
                        for label in include_ancestors(event_label)
                    ],
                    RECORD_TYPES["sound"],
                ).tobytes()
            )
        }
        for name, events in EVENTS.items()
    }
    segments = [Speech(100 + 10 * n, 104 + 10 * n, text) for n, text in enumerate(SENTENCES)]
    segments.append(Speech(200, 208, "Well, thanks, Zbigniew.", words=TIMED_WORDS))
    parts["garden"]["speech"] = build_text_part(segments, models.embedder)
    images = Image.new("RGB", (64, 64), "grey"), Media(example).frames([1])[0].image
    grey, house = map(models.analysers.siglip_image_encoder.model.embed_image, images)
    frames = np.r_[grey + np.random.default_rng(0).normal(0, 0.005, (299, len(grey))), [house]]
    parts["holiday"]["visual"] = build_visual_part([*np.arange(299) / 10, 30], 40, frames)
    with IndexStore(None) as store:
        for name, parts_by_modality in parts.items():
            for modality, part in parts_by_modality.items():
                store.write_part(PartKey(name, modality, ""), part)
            part_ids = {key[1]: id for key, (id, _) in store.read_parts([name]).items()}
            files.append(IndexedFile(name, part_ids))

        def find_confident_moments(text, *, low_confidence=False):
            search = Search(store, files, encoder, TableCache(), FULL_SPAN, 10)
            moments = search.find_moments(parse_query(text))
            return [
                (moment.media, round(moment.start), moment.modality)
                for moment in moments
                if moment.low_confidence == low_confidence
            ]

        yield find_confident_moments


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("baby giggling", [("garden", 24, "sound")]),
        ("someone mentions the airport", [("garden", 102, "speech")]),
        ("Zbigniew", [("garden", 207, "speech")]),
        ("电视", [("garden", 133, "speech")]),
        ("25,000", [("garden", 142, "speech")]),
        ("talks about a bill in euros", [("garden", 143, "speech")]),
        ("Doctors without Borders", [("garden", 121, "speech")]),
        ("a red house", [("holiday", 30, "visual")]),
        ("rain and a dog barking", [("storm", 1, "sound")]),
        ("rain without a dog barking", [("storm", 5, "sound")]),
        ("a siren or baby giggling", [("garden", 24, "sound"), ("storm", 20, "sound")]),
        ("a toilet flushing", []),
        ("the quarterly budget", []),
        ('NEAR( "* OR', []),
    ],
)  # fmt: skip
def test_confident_results(search, query, expected):
    results = search(query)
    assert sorted(results) == sorted(expected) and (" or " in query or results[:1] == expected[:1])


def test_a_conjunction_across_modalities_ranks_first(search):
    first, *others = search("a dog barking near a red house")
    assert first == ("holiday", 32, "sound") and ("holiday", 2, "sound") not in others


def test_a_sound_outranks_its_mention(search):
    assert [modality for *_, modality in search("DOGS BARKING")] == 4 * ["sound"] + ["speech"]


def test_a_picture_can_exclude_a_sound(search):
    results = search("a dog barking but not a red house")
    assert ("holiday", 2, "sound") in results and ("holiday", 32, "sound") not in results


def test_anything_but_a_dog_omits_its_times(search):
    results = {
        (name, start) for name, start, kind in search("anything but a dog") if kind == "sound"
    }
    assert results == {("garden", 24), ("garden", 72), ("storm", 5), ("storm", 20)}


def test_a_misspelt_name_is_found_with_low_confidence(search):
    assert ("garden", 150, "speech") in search("Cosette", low_confidence=True)


def test_only_a_rare_word_confidently_matches_a_near_spelling(search):
    assert search("hurstwod") == [("garden", 160, "speech")]
    assert search("monkey") == []
    assert ("garden", 163, "speech") in search("monkey", low_confidence=True)


def test_a_homophone_matches_a_word_that_no_text_has(search):
    assert search("Catherine") == [("garden", 170, "speech")]
    assert search("lute") + search("lute", low_confidence=True) == [("garden", 173, "speech")]


def test_a_homophone_ranks_below_the_word_itself(search):
    assert search('"night"') == [("garden", 113, "speech")]
    assert ("garden", 183, "speech") in search('"night"', low_confidence=True)


def test_a_faint_sound_is_found_with_low_confidence(search):
    assert search("a piano playing") == []
    assert search("a piano playing", low_confidence=True)[0] == ("storm", 21, "sound")
    assert search("a siren and a piano playing") == []


def test_a_sound_is_a_partial_match_for_a_picture_of_its_source(search):
    query = "a parked police car"
    assert search(query) == [] and ("storm", 20, "sound") in search(query, low_confidence=True)


def test_the_sign_decoder_improves_the_scan_of_correlated_vectors():
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(3000, 24)) @ generator.normal(size=(24, 256))
    decoder = fit_sign_decoder(quantize_vectors(vectors[:1000]).tobytes(), 256)
    vectors, query = normalize_rows(vectors[1000:]), generator.normal(size=256)
    plain, decoded = (
        np.corrcoef(compute_hamming_distances(pack_signs(vectors).T, q), -vectors @ query)[0, 1]
        for q in (query, decoder @ query)
    )
    assert decoded > plain + 0.1


def test_the_scan_of_sign_bits_keeps_the_best_frame(search, monkeypatch):
    monkeypatch.setitem(retrieval._CANDIDATE_COUNTS, "visual", 0)  # Half the hit count remains.
    monkeypatch.setattr("harken.library.search._MIN_HIT_COUNT", 0)
    assert search("a red house") == [("holiday", 30, "visual")]


def test_candidates_include_the_best_row_of_each_file():
    distances = np.array([1, 0, 1, 1, 9, 5, 7, 8], np.uint16)
    assert select_candidates(distances, np.array([0, 4, 4, 6, 8]), 2).tolist() == [0, 1, 5]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 16)), max_size=30), st.integers(1, 4))
def test_the_event_index_selects_the_best_rows_of_each_label(events, max_count):
    labels, numerators = np.array(events, np.uint16).reshape(-1, 2).T
    index = EventIndex(labels, (numerators / 16).astype("f2"), np.full(len(events), 99.0))
    weights, expected = np.array([1, 0, 0.5, 1, 1]), []
    for label, weight in enumerate(weights):
        rows = [n for n, e in enumerate(events) if e[0] == label and weight * e[1] / 16 >= 0.25]
        expected += sorted(rows, key=lambda row: -events[row][1])[:max_count]
    assert index.select_rows(weights, 0.25, max_count).tolist() == sorted(expected)


INTERVALS = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20)), max_size=6)


@given(INTERVALS, INTERVALS)
def test_subtraction_keeps_the_longest_uncovered_piece(intervals, exclusions):
    hits, excluded = (
        np.array(
            [(start, start + length, 1, "sound", 0, None) for start, length in items], HIT_TYPE
        )
        for items in (intervals, exclusions)
    )
    covered = {second for start, length in exclusions for second in range(start, start + length)}
    masks = ("".join(" x"[s not in covered] for s in range(a, a + n)) for a, n in intervals)
    expected_lengths = [max(map(len, mask.split())) for mask in masks if mask.strip()]
    result = subtract_hits(hits, excluded)
    assert (result["end"] - result["start"]).tolist() == expected_lengths
    assert not find_overlaps(result["start"], result["end"], excluded).any()
