"""The beam search on random trigram models, against exhaustive search."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harken.generators.beam_search import BeamPolicy, search_beams

END, WORDS, MAX_TOKENS = 0, (1, 2, 3), 3
SEEDS = st.integers(0, 999)


def make_tables(seed, row_count):
    """Return each row's log-probabilities of a token given the previous two."""
    return np.log(np.random.default_rng(seed).dirichlet([0.5] * 4, (row_count, 4, 4)))


def search_tables(tables, policy):
    previous_tokens = np.full((len(tables), 1), END)

    def step(rows, parents, tokens):
        nonlocal tables, previous_tokens
        tables, context = tables[rows], previous_tokens[rows[:, None], parents]
        previous_tokens = tokens
        return tables[np.arange(len(rows))[:, None], context, tokens], np.arange(4)

    return search_beams(step, np.full(len(tables), END), END, policy)


def compute_log_prob(table, sequence):
    tokens = [END, END, *sequence]
    return sum(table[*tokens[index : index + 3]] for index in range(len(sequence)))


def list_sequences():
    lengths = range(1, MAX_TOKENS + 1)
    return [[*words, END] for length in lengths for words in product(WORDS, repeat=length)]


@given(SEEDS, st.sampled_from([0, 0.3, 2]))
def test_wide_search_finds_best_sequence_with_length_reward(seed, reward):
    tables = make_tables(seed, 6)
    results = search_tables(tables, BeamPolicy(27, MAX_TOKENS, length_reward=reward))
    for table, ranked in zip(tables, results, strict=True):
        scored = [(compute_log_prob(table, s) + reward * len(s), s) for s in list_sequences()]
        assert ranked[0] == max(scored)[1]


@given(SEEDS)
def test_wide_search_ranks_all_sequences_when_end_competes(seed):
    (table,) = tables = make_tables(seed, 1)
    policy = BeamPolicy(100, MAX_TOKENS, end_competes=True, length_power=0.5)
    sequences = [sequence[:MAX_TOKENS] for sequence in list_sequences()]
    expected = sorted(sequences, key=lambda s: -compute_log_prob(table, s) / len(s) ** 0.5)
    assert search_tables(tables, policy) == [expected]


@given(SEEDS, st.integers(1, 4), st.booleans())
def test_result_is_independent_of_other_rows(seed, beam_count, end_competes):
    tables, policy = make_tables(seed, 7), BeamPolicy(beam_count, 8, end_competes, 0.1)
    for table, ranked in zip(tables, search_tables(tables, policy), strict=True):
        assert ranked[0] == search_tables(table[None], policy)[0][0]
        assert len(ranked) == beam_count or not end_competes
