"""English stemming."""

from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def stem_word(word: str) -> str:
    """Return the Snowball stem of `word`."""
    import snowballstemmer  # It imports about 30 languages, which would slow every start-up.

    return snowballstemmer.stemmer("english").stemWord(word)  # A stemmer is not thread-safe.
