"""What training asks of a batch's soft codes. Each loss gives its value and its slope."""

import numpy as np

from bsse.learning.joint.network import Layer

_LEAST_LOGIT = -50.0  # below the row's largest; smaller ones would give slow subnormal numbers


def _logits(codes: np.ndarray, gain: float) -> np.ndarray:
    """(n, n) agreements less each row's largest. A row has no chance of picking itself."""
    logits = (gain * codes) @ codes.T
    np.fill_diagonal(logits, -1e9)
    logits -= logits.max(axis=1, keepdims=True)
    return np.maximum(logits, _LEAST_LOGIT, out=logits)


def neighbour_loss(
    codes: np.ndarray, wanted: np.ndarray, contrast: float
) -> tuple[float, np.ndarray]:
    """Cross-entropy of each row's choice of a neighbour among the others in the batch.

    `codes` is (n, bits). A row picks by a softmax of `contrast` times the mean agreement of the
    bits. `wanted` is (n, n): the right choice, each row summing to 1, or to 0 if it has none.
    """
    gain = contrast / codes.shape[1]
    logits = _logits(codes, gain)
    chances = np.exp(logits)
    totals, asked = chances.sum(axis=1), wanted.sum(axis=1)
    n_asked = max(float(asked.sum()), 1.0)
    loss = (asked @ np.log(totals) - np.vdot(wanted, logits)) / n_asked
    chances *= (asked / totals)[:, None]
    chances -= wanted
    return float(loss), (chances + chances.T) @ codes * (gain / n_asked)


def partner_loss(
    codes: np.ndarray, wanted: np.ndarray, contrast: float
) -> tuple[float, np.ndarray]:
    """As `neighbour_loss`, but a partner competes only with the rows that are not partners.

    This suits similarity that is all or nothing, where two partners have no reason to be rivals.
    """
    gain = contrast / codes.shape[1]
    odds = np.exp(_logits(codes, gain))
    rivals = odds * (wanted == 0)
    contested = odds + rivals.sum(axis=1, keepdims=True)
    n_asked = max(float(wanted.sum()), 1.0)
    loss = np.vdot(wanted, np.log(contested / odds)) / n_asked
    shares = wanted / contested
    slopes = rivals * shares.sum(axis=1, keepdims=True) + shares * odds - wanted
    return float(loss), (slopes + slopes.T) @ codes * (gain / n_asked)


def ranking_loss(
    codes: np.ndarray, similar: np.ndarray, dissimilar: np.ndarray, contrast: float
) -> tuple[float, np.ndarray]:
    """A smooth count of the dissimilar pairs that agree more than a similar pair does.

    `similar` and `dissimilar` are (pairs, 2) places in `codes`, neither empty.
    """
    gain = contrast / codes.shape[1]
    left, right = np.concatenate([similar, dissimilar]).T
    agreement = gain * np.einsum("pb,pb->p", codes[left], codes[right])
    excess = agreement[len(similar) :] - agreement[: len(similar), None]
    wrong = (0.5 + 0.5 * np.tanh(excess / 2)) / excess.size
    links = np.zeros((len(codes), len(codes)), codes.dtype)
    np.add.at(links, (left, right), gain * np.concatenate([-wrong.sum(1), wrong.sum(0)]))
    loss = np.maximum(excess, 0) + np.log1p(np.exp(-np.abs(excess)))
    return float(loss.mean()), (links + links.T) @ codes


def unit_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, width) rows at length 1, and their (n, 1) lengths. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("nw,nw->n", rows, rows)[:, None] + 1e-12)
    return rows / lengths, lengths


def angle_loss(codes: np.ndarray, wanted: np.ndarray, weight: float) -> tuple[float, np.ndarray]:
    """`weight` times the mean squared gap between the codes' cosines and the unit rows `wanted`'s.

    A readout alone is content with a code whose distances distort what it holds.
    """
    directions, lengths = unit_rows(codes)
    errors = directions @ directions.T - wanted @ wanted.T
    slopes = errors @ directions * (4 * weight / errors.size)
    slopes -= directions * np.einsum("nb,nb->n", slopes, directions)[:, None]
    return weight * float(np.vdot(errors, errors)) / errors.size, slopes / lengths


def readout_loss(
    codes: np.ndarray, wanted: np.ndarray, weight: float, head: Layer, gradient: Layer
) -> tuple[float, np.ndarray]:
    """`weight` times the mean squared error of a linear head that reads `wanted` from the codes.

    Fills `gradient` with the head's own gradient.
    """
    errors = codes @ head[0]
    errors += head[1]
    errors -= wanted
    loss = weight * float(np.vdot(errors, errors)) / errors.size
    errors *= 2 * weight / errors.size
    np.matmul(codes.T, errors, out=gradient[0])
    errors.sum(axis=0, out=gradient[1])
    return loss, errors @ head[0].T
