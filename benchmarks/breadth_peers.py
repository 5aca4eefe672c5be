"""The peers of `benchmarks.breadth`. Each is a list of variants, of which the best counts.

A variant is the (queries, rows) matrix of its distances.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.baselines import fit_itq, fit_rotation, fit_sdh
from benchmarks.quality import code_space, standardiser

BITS = 128
CODES = ("ITQ", "Rotation", "SDH")
REAL = ("Cosine", "TF-IDF", "LDA")
_TARGET_CLASSES = 10  # SDH and LDA need labels, so they get the target's deciles.


def peers(task, drawn, seed):
    found = {}
    if drawn.rows.texts is not None:
        matrices = [tf_idf(drawn, **options) for options in TOKENS]
        found["TF-IDF"] = [cosine_distances(*both) for both in matrices]
    if drawn.rows.vectors is None:
        return found
    features, queries, rows = drawn.features.vectors, drawn.queries.vectors, drawn.rows.vectors
    examples, labels = _labelled(task, drawn)
    found["Cosine"] = [cosine_distances(queries, rows)]
    lda = LinearDiscriminantAnalysis("eigen", "auto").fit(examples.astype(float), labels)
    mapped = [lda.transform(some - examples.mean(axis=0)) for some in (queries, rows)]
    found["LDA"] = [cosine_distances(*mapped), cdist(*mapped)]
    for convert in (np.asarray, standardiser(features)):
        encoders = {
            "ITQ": fit_itq(convert(features), BITS, seed),
            "Rotation": fit_rotation(convert(features), BITS, seed),
            "SDH": fit_sdh(convert(examples), labels, BITS, seed),
        }
        for name, encode in encoders.items():
            found.setdefault(name, []).append(code_space(encode)(convert(rows))(convert(queries)))
    return found


TOKENS = ({}, {"analyzer": "char_wb", "ngram_range": (2, 4)})


def tf_idf(drawn, **options):
    """The queries' and the rows' vectors, of words or of character n-grams."""
    vectoriser = TfidfVectorizer(sublinear_tf=True, **options).fit(drawn.rows.texts)
    return vectoriser.transform(drawn.queries.texts), vectoriser.transform(drawn.rows.texts)


def linear_guesses(task, drawn):
    """What ridge regressions on the character n-grams predict, under each of a few penalties."""
    queries, rows = tf_idf(drawn, **TOKENS[1])
    known = np.ones(len(drawn.answers), bool) if drawn.labelled is None else drawn.labelled
    answers, names = drawn.answers[known], np.unique(drawn.answers[known])
    wanted = answers if task.kind == "target" else (answers[:, None] == names).astype(float)
    for penalty in (0.1, 1):
        outputs = Ridge(penalty, solver="cholesky", fit_intercept=False)
        outputs = outputs.fit(rows[known], wanted - wanted.mean(axis=0)).predict(queries)
        outputs += wanted.mean(axis=0)
        yield outputs if task.kind == "target" else names[outputs.argmax(axis=1)]


def _labelled(task, drawn):
    """The examples as vectors with a label each."""
    vectors, labels = drawn.features.vectors, drawn.answers
    if task.kind == "queries":
        asking, documents = drawn.pairs.T
        labels = np.append(np.arange(len(drawn.link)), asking)
        return np.vstack([drawn.link.vectors, vectors[documents]]), labels
    if task.kind == "target":
        return vectors, rankdata(labels, "min").astype(int) * _TARGET_CLASSES // (len(labels) + 1)
    known = np.unique(drawn.pairs) if task.kind == "pairs" else drawn.labelled
    return (vectors, labels) if known is None else (vectors[known], labels[known])
