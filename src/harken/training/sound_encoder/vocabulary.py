"""The candidate labels, and their relation to each other and to AudioSet's classes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harken.analysis.sound.labels import include_ancestors, load_extended_labels, load_labels
from harken.formats.tables import read_csv_rows
from harken.training.sound_classifier.clips import load_label_sources

# `label_sources.tsv` maps these classes to a narrower label, which they do not imply.
_BROADER_CLASSES = frozenset(
    {"shout", "yell", "children shouting", "eruption", "fowl"}
    | {"plucked string instrument", "keyboard (musical)", "percussion"}
)


@dataclass(frozen=True)
class LabelVocabulary:
    """The built-in labels followed by the extended ones, and the teachers' classes."""

    labels: list[str]
    classes: list[str]
    label_by_class: dict[str, str]
    """The label that is named for each class, if there is one."""
    implications: np.ndarray
    """[labels, labels]: whether the row's label implies the column's, as a bark implies a dog."""
    class_mask: np.ndarray
    """[labels, classes]: whether the class implies the label."""

    def encode_labels(self, names: Collection[str]) -> np.ndarray:
        """Return a mask [labels] of `names`."""
        return np.array([label in names for label in self.labels])

    def add_ancestors(self, masks: np.ndarray) -> np.ndarray:
        """Return `masks` [..., labels] with every label that they imply."""
        return masks.astype(np.float32) @ self.implications.astype(np.float32) > 0

    def find_refinements(self, masks: np.ndarray) -> np.ndarray:
        """Return the descendants of the most specific labels in `masks` [..., labels]."""
        strict = (self.implications & ~np.eye(len(self.labels), dtype=bool)).astype(np.float32)
        leaf_labels = masks & (masks.astype(np.float32) @ strict == 0)
        return leaf_labels.astype(np.float32) @ strict.T > 0


def read_vocabulary(path: Path) -> LabelVocabulary:
    """Return the vocabulary for AudioSet's class list at `path`. Raise FormatError if invalid."""
    classes = [row["display_name"].lower() for row in read_csv_rows(path, ("display_name",))]
    labels = [*load_labels(), *load_extended_labels()]
    label_by_class = {
        name.rpartition(" (")[0]: name for name in load_extended_labels() if name not in classes
    }
    label_by_class |= {name: name for name in labels if name in classes}
    direct_mask = np.zeros((len(labels), len(classes)), np.float32)
    for row, label in enumerate(labels):
        sources = {*load_label_sources().get(label, ((), ()))[0]} - _BROADER_CLASSES
        direct_mask[row] = [
            name in sources or label_by_class.get(name) == label for name in classes
        ]
    implications = np.array(
        [[name in implied for name in labels] for implied in map(include_ancestors, labels)]
    )
    class_mask = implications.T.astype(np.float32) @ direct_mask > 0
    return LabelVocabulary(labels, classes, label_by_class, implications, class_mask)
