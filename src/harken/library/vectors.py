"""Vector search in two stages: a scan of sign bits in memory, then exact scores for the best."""

import numpy as np

from harken.vectors import normalize_rows

_SCAN_BLOCK_ROWS = 1 << 15  # Heuristic. A block's temporary arrays stay in the CPU's cache.
_SUBSET_FACTOR = 64  # Heuristic.
_DECODER_PENALTY = 500  # Chosen on SigLIP's embeddings of photographs; 300 to 1,000 do as well.


def quantize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` [N, width] as int8, each with its own scale, which cosines ignore."""
    return np.round(vectors * 127 / np.abs(vectors).max(1, keepdims=True)).astype(np.int8)


def compute_cosines(quantized_bytes: bytes, query: np.ndarray) -> np.ndarray:
    """Return the cosine of each concatenated int8 vector with the unit vector `query`."""
    vectors = np.frombuffer(quantized_bytes, np.int8).reshape(-1, len(query)).astype(np.float32)
    return vectors @ query / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def fit_sign_decoder(quantized_bytes: bytes, width: int) -> np.ndarray:
    """Return the matrix [width, width] that best maps a vector's signs to the vector.

    It is a ridge regression on the concatenated int8 vectors, shrunk towards the identity. A
    scan with `matrix @ query` ignores the directions in which the sampled vectors do not vary.
    It therefore ranks typical vectors better than one with `query`, and outliers worse.
    """
    vectors = normalize_rows(np.frombuffer(quantized_bytes, np.int8).reshape(-1, width))
    signs = (vectors > 0).astype(np.float32)
    signs = 2 * (signs - signs.mean(0))
    penalty = _DECODER_PENALTY * np.eye(width, dtype=np.float32)
    gram, products = signs.T @ signs, signs.T @ vectors
    slope = products.trace() / max(gram.trace(), 1)
    return np.linalg.solve(gram + penalty, products + slope * penalty)


def pack_signs(vectors: np.ndarray) -> np.ndarray:
    """Return one bit for each positive component, as uint64 [..., width / 64]."""
    return np.packbits(vectors > 0, axis=-1).view("<u8")


def compute_hamming_distances(codes: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the distance to `query` of each column of `codes` [width / 64, N].

    Only the larger half of the query's components count, because the others' signs are noise.
    """
    magnitudes = np.abs(query)
    signs, masks = pack_signs(query), pack_signs(magnitudes - np.median(magnitudes))
    distances = np.zeros(codes.shape[1], np.uint16)
    buffer = np.empty(_SCAN_BLOCK_ROWS, np.uint64)
    for start in range(0, len(distances), _SCAN_BLOCK_ROWS):
        block = np.s_[start : start + _SCAN_BLOCK_ROWS]
        differences = buffer[: len(distances[block])]
        for words, sign, mask in zip(codes, signs, masks, strict=True):
            np.bitwise_xor(words[block], sign, out=differences)
            differences &= mask
            distances[block] += np.bitwise_count(differences)
    return distances


def select_candidates(distances: np.ndarray, group_starts: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of the `count` least `distances`, and of `count` groups' least.

    The groups are files. Without them, the near-duplicates of a few frames would fill the list.
    """
    # The `count` least of any subset bound those of all, and a subset is faster to partition.
    subset = distances[:: max(len(distances) // (_SUBSET_FACTOR * count), 1)]
    limit = np.partition(subset, count)[count]
    rows = np.flatnonzero(distances <= limit)
    rows = rows[distances[rows].argsort(kind="stable")[:count]]
    starts = np.unique(group_starts[group_starts < len(distances)])
    groups = np.minimum.reduceat(distances, starts).argsort(kind="stable")[:count]
    bounds = np.stack([starts, np.append(starts[1:], len(distances))], 1)[groups].tolist()
    return np.union1d(rows, [start + distances[start:end].argmin() for start, end in bounds])
