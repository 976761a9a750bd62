import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.library.query import extract_reported_speech, parse_query
from harken.library.tokens import tokenize_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("she tells us about her trip", "her trip"),
        ("where the rent is mentioned", "where the rent"),
        ("What is said about the house?", "the house?"),
        ("a man talking", None),
        ("a girl says something loudly", None),
        ("What does he say when the bell rings?", None),
    ],
)
def test_reported_speech_is_extracted(text, expected):
    assert extract_reported_speech(text) == expected


@pytest.mark.parametrize(
    ("text", "expected_alternatives", "expected_exclusions"),
    [
        ("Anything but a dog", [], ["a dog"]),
        ("no music", [], ["music"]),
        ("rain without a dog barking", ["rain"], ["a dog barking"]),
        ("rain, but not thunder or wind", ["rain"], ["thunder", "wind"]),
        ("traffic -sirens", ["traffic"], ["sirens"]),
        ("a beach with no people", ["a beach"], ["people"]),
        ("a cat or a dog except indoors", ["a cat", "a dog"], ["indoors"]),
        ("nothing but rain", ["rain"], []),
        ("a no-fly zone at -5 degrees", ["a no-fly zone at -5 degrees"], []),
        ('"to be or not to be"', ["to be or not to be"], []),
        ("he says I can not live without you", ["I can not live without you"], []),
        ("talks about rent but not deposits", ["rent"], ["deposits"]),
        ('"good night" without music', ["good night"], ["music"]),
        ("a sign that says no entry", ["no entry"], []),
        ("not", ["not"], []),
    ],
)
def test_exclusions_and_alternatives(text, expected_alternatives, expected_exclusions):
    query = parse_query(text)
    assert [item.whole.text for item in query.alternatives] == expected_alternatives
    assert [clause.text for clause in query.exclusions] == expected_exclusions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a dog barking on a beach", ["a dog barking", "a beach"]),
        ("mentions salt and pepper while music plays", ["salt and pepper", "music plays"]),
        ("a baby crying in the background", []),
        ("a horse trotting by", []),
    ],
)
def test_conjunctions(text, expected):
    assert [clause.text for clause in parse_query(text).alternatives[0].clauses] == expected


WORDS = ["no", "not", "or", "and", "on", "says", '"', "-", ",", "but", "anything", "dog"]


@given(st.lists(st.sampled_from(WORDS), min_size=1))
def test_every_query_asks_for_something(words):
    query = parse_query(" ".join(words))
    assert query.alternatives or query.exclusions


@pytest.mark.parametrize(
    "spellings",
    [
        ("電視", "电视"),
        ("Zürich", "ZURICH", "Zu\u0308rich"),
        ("Straße", "STRASSE"),
        ("twenty-five thousand", "25,000", "25000", "٢٥٠٠٠"),
        ("twenty first", "21st"),
        ("D\u2019Addario", "d'addario"),
        ("Київ", "київ"),
        ("مُحَمَّد", "محمد"),
        ("keys", "key"),
    ],
)
def test_spellings_of_one_word_have_equal_terms(spellings):
    [terms] = {tuple(token.term for token in tokenize_text(text)) for text in spellings}
    assert terms


def test_indic_vowel_signs_distinguish_words():
    assert len({token.term for token in tokenize_text("दिल दाल")}) == 2


@given(st.text())
def test_tokens_are_ordered_and_have_no_spaces(text):
    tokens = tokenize_text(text)
    assert all(token.term and " " not in token.term for token in tokens)
    assert [token.offset for token in tokens] == sorted(token.offset for token in tokens)
