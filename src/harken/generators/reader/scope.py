"""Classifying which part of a text a question refers to, by ridge regression on embeddings."""

from enum import Enum, auto
from functools import cache

import numpy as np

from harken.generators.answer import AnswerForm
from harken.generators.reader.retrieval import Retriever


class Scope(Enum):
    """What a question asks of the text."""

    CONTENT = auto()
    """A fact or a claim."""
    TOPIC = auto()
    """The words about a topic."""
    MENTION = auto()
    """Whether a topic occurs."""
    WHOLE = auto()
    """All of the text, or whether there is any."""
    START = auto()
    END = auto()


# Model-written training examples. Every scope with "{}" gets the same topics, which cancel out.
_TOPICS = ("the weather", "money", "a doctor", "Anna", "the software", "a ladder", "cats")
_TOPIC_TEMPLATES = (
    "What is said about {}?|what does he say about {}|Quote the part on {}.|"
    "What were her exact words about {}?|what did they say about {}"
)
_EXAMPLES = {
    AnswerForm.YES_NO: {
        Scope.WHOLE: (
            "Does anyone say anything?|Is anything said?|Are there any words?|is someone talking|"
            "Is there any writing?|Is there text on the screen?|Is anything written?|"
            "does he speak|Can you read any text?|Are there captions?"
        ),
        Scope.MENTION: (
            "Do they mention {}?|does she talk about {}|Is {} discussed?|was {} mentioned at all|"
            "Did he say anything about {}?|Does anyone bring up {}?|do they speak of {}"
        ),
        Scope.CONTENT: (
            "Is {} good?|Do they need {}?|did he say {} is late|Will there be {}?|"
            "Did they say that {} changed?|does she like {}|was {} a problem|Can I have {}?|"
            "Did anyone agree with {}?|Is it free?|is this official|does it come with {}|"
            "Did the teacher say it was done in 2010?|did she say it costs 40 dollars|Is there {}?"
        ),
    },
    AnswerForm.QUOTATION: {
        Scope.WHOLE: (
            "What is said?|what does he say|What is the woman saying?|what are they saying|"
            "Transcribe this.|What are the exact words?|give me the transcript|Read the text.|"
            "What does the man say in this video?|what does it say|What is written?|"
            "What does the person shout?|what did the child say to him|What does the sign say?|"
            "What is said at 0:30?|what does she say after that|what does the announcer say"
        ),
        Scope.START: (
            "What is the first thing said?|what are the first words|How does she begin?|"
            "What does he say at the start?|What is the opening line?|what is said first"
        ),
        Scope.END: (
            "What is the last thing said?|what are her final words|How does he finish?|"
            "What does she say at the end?|What is the closing line?|what is said last"
        ),
        Scope.TOPIC: _TOPIC_TEMPLATES,
    },
    AnswerForm.OPEN: {
        Scope.TOPIC: _TOPIC_TEMPLATES,
        Scope.CONTENT: (
            "What is {}?|why is {} late|Who said that {} changed?|how much did he say {} costs|"
            "What did they decide on {}?|Where is {}?|what does {} need|When does {} end?|"
            "what did they say the name of {} is|How do they use {}?|what does he like about {}"
        ),
    },
}
_RIDGE_PENALTY = 0.3  # Heuristic.
# Chosen on dev_reader_questions.tsv. These scopes skip entailment, so they need a margin.
_MIN_SCORES = {
    (AnswerForm.YES_NO, Scope.MENTION): 0.55,
    (AnswerForm.YES_NO, Scope.WHOLE): 0.75,
    (AnswerForm.OPEN, Scope.TOPIC): 0.58,
}
_MIN_WHOLE_SIMILARITY = 0.8  # Heuristic. An open question this near an example asks for the words.


class ScopeClassifier:
    """Linear classifiers, each fitted to its examples on first use."""

    def __init__(self, retriever: Retriever) -> None:
        self._retriever = retriever
        self._fit_weights = cache(self._compute_weights)

    def classify_question(self, question: str, form: AnswerForm) -> Scope:
        """Return the scope of `question`, among those that `form` allows."""
        if form is AnswerForm.OPEN:
            examples = _EXAMPLES[AnswerForm.QUOTATION][Scope.WHOLE].split("|")
            similarity = self._retriever.compute_similarities(question, examples).max()
            form = AnswerForm.QUOTATION if similarity >= _MIN_WHOLE_SIMILARITY else form
        if form not in _EXAMPLES:
            return Scope.CONTENT
        scores = self._compute_features([question])[0] @ self._fit_weights(form)
        scope = list(_EXAMPLES[form])[int(scores.argmax())]
        return scope if scores.max() >= _MIN_SCORES.get((form, scope), -1) else Scope.CONTENT

    def _compute_features(self, texts: list[str]) -> np.ndarray:
        return np.pad(self._retriever.embed_texts(texts), ((0, 0), (0, 1)), constant_values=1)

    def _compute_weights(self, form: AnswerForm) -> np.ndarray:
        labels = {
            template.format(topic): label
            for label, templates in enumerate(_EXAMPLES[form].values())
            for template in templates.split("|")
            for topic in _TOPICS
        }
        features = self._compute_features(list(labels))  # [N, D + 1]
        targets = np.eye(len(_EXAMPLES[form]))[list(labels.values())]
        kernel = features @ features.T + _RIDGE_PENALTY * np.eye(len(features))
        return features.T @ np.linalg.solve(kernel, targets)
