"""The losses on a batch's soft codes. Each returns its value, and its gradient by the codes."""

import numpy as np

from bsse.learning.joint.network import Layer

_LEAST_LOGIT = -50.0  # below the row's largest; smaller ones would give slow subnormal numbers


def _logits(codes: np.ndarray, gain: float) -> np.ndarray:
    """Return the (n, n) agreements less each row's largest. A row can never pick itself."""
    logits = (gain * codes) @ codes.T
    np.fill_diagonal(logits, -1e9)
    logits -= logits.max(axis=1, keepdims=True)
    return np.maximum(logits, _LEAST_LOGIT, out=logits)


def neighbour_loss(
    codes: np.ndarray, affinities: np.ndarray, inverse_temperature: float
) -> tuple[float, np.ndarray]:
    """The cross-entropy of each row's choice of a neighbour among the others in the batch.

    `codes` is (n, bits). A row picks by a softmax of `inverse_temperature` times the mean agreement
    of the bits. `affinities` is the right choice: (n, n), with each row summing to 1, or to 0 if it
    has no partner.
    """
    gain = inverse_temperature / codes.shape[1]
    logits = _logits(codes, gain)
    probabilities = np.exp(logits)
    totals = probabilities.sum(axis=1)
    has_partner = affinities.sum(axis=1)
    n_anchors = max(float(has_partner.sum()), 1.0)
    loss = (has_partner @ np.log(totals) - np.vdot(affinities, logits)) / n_anchors
    probabilities *= (has_partner / totals)[:, None]
    probabilities -= affinities
    return float(loss), (probabilities + probabilities.T) @ codes * (gain / n_anchors)


def partner_loss(
    codes: np.ndarray,
    affinities: np.ndarray,
    inverse_temperature: float,
    rivals: np.ndarray | bool = True,
) -> tuple[float, np.ndarray]:
    """As `neighbour_loss`, but a partner competes only with the rows that are not partners.

    This suits similarity that is all or nothing, where two partners have no reason to compete.
    `rivals` flags, as (n, n), the rows among which each row will search.
    """
    gain = inverse_temperature / codes.shape[1]
    odds = np.exp(_logits(codes, gain))
    negatives = odds * ((affinities == 0) & rivals)
    totals = odds + negatives.sum(axis=1, keepdims=True)
    n_anchors = max(float(affinities.sum()), 1.0)
    loss = np.vdot(affinities, np.log(totals / odds)) / n_anchors
    shares = affinities / totals
    gradient = negatives * shares.sum(axis=1, keepdims=True) + shares * odds - affinities
    return float(loss), (gradient + gradient.T) @ codes * (gain / n_anchors)


def ranking_loss(
    codes: np.ndarray, similar: np.ndarray, dissimilar: np.ndarray, inverse_temperature: float
) -> tuple[float, np.ndarray]:
    """A smooth count of the dissimilar pairs that agree more than a similar pair does.

    `similar` and `dissimilar` are (pairs, 2) positions in `codes`, neither empty.
    """
    gain = inverse_temperature / codes.shape[1]
    left, right = np.concatenate([similar, dissimilar]).T
    agreement = gain * np.einsum("pb,pb->p", codes[left], codes[right])
    excess = agreement[len(similar) :] - agreement[: len(similar), None]
    wrong = (0.5 + 0.5 * np.tanh(excess / 2)) / excess.size
    links = np.zeros((len(codes), len(codes)), codes.dtype)
    np.add.at(links, (left, right), gain * np.concatenate([-wrong.sum(1), wrong.sum(0)]))
    loss = np.maximum(excess, 0) + np.log1p(np.exp(-np.abs(excess)))
    return float(loss.mean()), (links + links.T) @ codes


def unit_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows at length 1, and their (n, 1) lengths. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("nw,nw->n", rows, rows)[:, None] + 1e-12)
    return rows / lengths, lengths


def angle_loss(codes: np.ndarray, rows: np.ndarray, weight: float) -> tuple[float, np.ndarray]:
    """`weight` times the mean squared gap between the codes' cosines and those of unit `rows`.

    A readout alone is content with a code whose distances distort what it holds.
    """
    directions, lengths = unit_rows(codes)
    errors = directions @ directions.T - rows @ rows.T
    gradient = errors @ directions * (4 * weight / errors.size)
    gradient -= directions * np.einsum("nb,nb->n", gradient, directions)[:, None]
    return weight * float(np.vdot(errors, errors)) / errors.size, gradient / lengths


def readout_loss(
    codes: np.ndarray, truth: np.ndarray, weight: float, head: Layer, gradient: Layer
) -> tuple[float, np.ndarray]:
    """`weight` times the mean squared error of a linear head that reads `truth` from the codes.

    This also fills `gradient` with the head's own gradient.
    """
    errors = codes @ head[0]
    errors += head[1]
    errors -= truth
    loss = weight * float(np.vdot(errors, errors)) / errors.size
    errors *= 2 * weight / errors.size
    np.matmul(codes.T, errors, out=gradient[0])
    errors.sum(axis=0, out=gradient[1])
    return loss, errors @ head[0].T
