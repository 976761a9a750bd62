import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.metrics.protocols import prepare_hypotheses
from harken.metrics.treebank import _scan_tokens, tokenize_captions

# Each caption with its tokenisation by pycocoevalcap 1.2.
OFFICIAL_TOKENS = [
    (
        "He doesn't know; she can't, won't or CANNOT.",
        "he does n't know she ca n't wo n't or can not",
    ),
    ("gonna wanna 'tis y'all ma'am o'clock 'em", "gon na wan na 't is y' all ma'am o'clock 'em"),
    ("he doesn 't talk , she 's fine", "he doesn t talk she 's fine"),
    ("the dogs' bowls aren\u2019t “here”", "the dogs bowls are n't here"),
    ("\"Hello,\" he said, 'really'", "hello he said really"),
    (
        "(round) [square] {curly} <unk> a<b",
        "-lrb- round -rrb- -lsb- square -rsb- -lcb- curly -rcb- <unk> a < b",
    ),
    ("high-pitched x-ray -- a---b a—b co- pro-", "high-pitched x-ray a b a b co pro-"),
    ("wait... what?! no!! . . . …", "wait what ?! no !!"),
    ("Mr. Lee, etc. e.g. U.S. 5 p.m. on TV.", "mr. lee etc. e.g. u.s. 5 p.m. on tv"),
    ("I miss. Miss. no. 5 no. fig. 3", "i miss miss. no. 5 no fig. 3"),
    ("plan B. The dog, plan b. the dog", "plan b the dog plan b. the dog"),
    ("3.14 1,000 10:30pm 5th 2.5kg -5 5% 5'10\"", "3.14 1,000 10:30 pm 5th 2.5 kg -5 5 % 5 10"),
    ("1 1/2 ½ 12/25/2020 (555) 123-4567", "1\xa01/2 1/2 12/25/2020 -lrb-555-rrb-\xa0123-4567"),
    ("$5.99 £5 €5 5¢ US$5 #1", "$ 5.99 # 5 $ 5 5 cents us$ 5 # 1"),
    (
        "a@b.com www.example.com http://a.b/c?d=e 2.wav",
        "a@b.com www.example.com http://a.b/c?d=e 2.wav",
    ),
    ("and/or a/b/c/d AT&T r&b &amp; C++ :) a_b", "and/or a/b/c / d at&t r & b & c++ :-rrb- a_b"),
    ("a ||| b", "a | | | b"),
    ("dog😀cat ♪ 5°C x²", "dog cat ♪ 5 ° c x ²"),
    ("Собака лает, 狗在叫。 كلب ينبح؟", "собака лает 狗在叫 。 كلب ينبح ؟"),
    ("कुत्ता भौंकता है। สุนัขเห่า café Straße", "कुत्ता भौंकता है । สุนัขเห่า café straße"),
    ("end.Next dog., cat", "end.next dog. cat"),
]

CHUNKS = [chunk for caption, _ in OFFICIAL_TOKENS for chunk in caption.split()]
captions = st.lists(st.sampled_from(CHUNKS) | st.text(max_size=6), max_size=8).map(" ".join)


@pytest.mark.parametrize(("caption", "tokens"), OFFICIAL_TOKENS)
def test_tokens_equal_java_tokens(caption, tokens):
    assert tokenize_captions([caption, "dog"])[0] == tokens


def test_next_caption_determines_final_period_as_in_java():
    lines = ["a dog and a.", "A cat and a.", "a bird"]
    assert tokenize_captions(lines) == ["a dog and a", "a cat and a.", "a bird"]


@given(captions, st.sampled_from(["\n", "\r\n", "\r", "\xa0", "\t", "\u2028", " \ufeff"]))
def test_tokens_are_independent_of_whitespace_and_unicode_form(caption, space):
    variant = "\ufeff" + unicodedata.normalize("NFD", caption).replace(" ", space) + space
    assert tokenize_captions([variant, "dog"]) == tokenize_captions([caption, "dog"])


@given(st.lists(st.sampled_from(CHUNKS), max_size=8).map(" ".join))
def test_chunk_tokenization_equals_line_tokenization(line):
    assert tokenize_captions([line, "The dog"])[0] == " ".join(
        _scan_tokens(f"{line}\nThe dog", len(line))
    )


@given(st.lists(captions, max_size=4))
def test_each_caption_yields_one_lower_case_line_without_punctuation(texts):
    lines = tokenize_captions(texts)
    assert len(lines) == len(texts)
    for line in filter(None, lines):
        assert line == line.lower()
        assert not {"", ".", ",", "''"} & set(line.split(" "))


@pytest.mark.parametrize(
    ("protocol", "tokens"),
    [("coco", "i see a dog 2 times"), ("dstc8", "i see a dog 2 times"), ("dstc7", "see dog times")],
)
def test_only_dstc7_removes_single_character_words(protocol, tokens):
    assert prepare_hypotheses(["I see a\xa0dog , 2 times ."], protocol) == [tokens]
