import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import harken
from harken.analysis.analysers import LazyModel


def test_black_screen_is_detected_and_not_described(assistant, write_media_file):
    question = "What is the man wearing?"
    answer = assistant.ask(write_media_file("black.mp4", times=[0]), question)
    assert answer.cannot_tell and "no picture" in answer.answer and answer.frames == [0]
    non_black_video = write_media_file("lit.mp4", times=range(40))
    assert not assistant.open_recording(non_black_video).is_black((0, 30))
    assert not assistant.open_recording(non_black_video).is_black((30,))


def test_cached_analysis_loads_no_model(assistant, example, empty_cache):
    expected = assistant.listen(example)
    second_assistant = harken.Harken("256m")
    assert second_assistant.listen(example) == expected
    analysers = vars(second_assistant.models.analysers)
    assert [name for name, analyser in analysers.items() if "model" in vars(analyser)] == []


def test_different_models_load_concurrently_and_each_only_once():
    barrier = threading.Barrier(2, timeout=60)  # Breaks if one lock serialises the two loads.
    first, second = (LazyModel(lambda: [barrier.wait()], str) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda lazy: lazy.model, [first, second, first, second]))
    assert models[0] is models[2] and models[1] is models[3] and models[0] != models[1]


def test_prefix_cache_is_shared_by_conversations_and_freed_with_recording(assistant, example):
    prefix_caches = assistant.models.visual_answerer.prefix_caches
    recording = assistant.open_recording(example)
    gc.collect()
    initial_count = len(prefix_caches)
    for _ in range(2):
        assistant.start_conversation(recording).ask("What colour is the house?")
    assert len(prefix_caches) == initial_count + 1
    del recording
    gc.collect()
    assert len(prefix_caches) == initial_count
