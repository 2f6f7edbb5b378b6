"""Measures whether self-play's planted errors can be spotted without the context.

python eval/planted_rows.py RUN/round-1/planted.jsonl...

A classifier of letter sequences learns to tell each sentence that holds a planted error from another sentence
of the same response. It is tested on other sources. At an AUROC of 0.5, the wording gives nothing away.
"""

import sys

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from sopo import load_examples
from sopo.core.assertions import assertion_spans
from sopo.core.seeds import derive_random
from sopo.core.spans import count_characters


def sentence_pairs(paths: list[str]) -> list[tuple[str, str, str]]:
    """Returns a planted sentence, an untouched one and their source, for each row that has both."""
    pairs = []
    for example in (example for path in paths for example in load_examples(path, "train")):
        planted, untouched = [], []
        for span in assertion_spans(example.response):
            is_planted = count_characters([span], example.spans).hit > 0
            (planted if is_planted else untouched).append(example.response[slice(*span)])
        if planted and untouched:
            pairs.append((planted[0], derive_random(example.id).choice(untouched), example.source_id))
    return pairs


def main(paths: list[str]) -> None:
    planted, untouched, sources = zip(*sentence_pairs(paths), strict=True)
    labels = [1] * len(planted) + [0] * len(untouched)
    model = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(2, 5)), LogisticRegression())
    scores = cross_val_predict(
        model, planted + untouched, labels, groups=sources * 2, cv=GroupKFold(5), method="decision_function"
    )
    print(f"{len(planted)} planted sentences; AUROC without the context: {roc_auc_score(labels, scores):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
