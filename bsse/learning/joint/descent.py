"""The steps of training, streamed over the partitions with one in memory at a time."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bsse.kernels.descent import adam_step
from bsse.learning.examples import Examples
from bsse.learning.joint.batches import Batch, Batches
from bsse.learning.joint.losses import neighbour_loss, ranking_loss, readout_loss
from bsse.learning.joint.network import Network, backward, forward
from bsse.learning.joint.regime import Regime
from bsse.model.scaling import Scaler

_WARM_UP_SHARE = 0.05


def batch_loss(
    network: Network,
    regime: Regime,
    parameters: np.ndarray,
    gradient: np.ndarray,
    batch: Batch,
    inputs: np.ndarray,
    clean: np.ndarray,
    targets: np.ndarray | None,
    sharpness: float,
) -> float:
    """The loss of one batch. Fills `gradient`.

    `clean` holds the batch's scaled rows and then any unlabelled ones; `inputs` is the same with
    noise. The head reads the features, if geometry is kept, and then the targets.
    """
    *layers, head = network.layers(parameters)
    *gradients, head_gradient = network.layers(gradient)
    outputs = forward(layers, inputs, sharpness)
    codes, n_labelled = outputs[-1], len(batch.places)
    slopes = np.zeros_like(codes)
    terms = [neighbour_loss(codes[:n_labelled], batch.wanted, regime.contrast)]
    if len(batch.dissimilar) and batch.similar.shape[1] == 2:
        terms.append(ranking_loss(codes, batch.similar, batch.dissimilar, regime.contrast))
    start = 0
    for wanted, weight in ((clean, regime.geometry), (targets, regime.target)):
        if wanted is not None and weight:
            part = slice(start, start := start + wanted.shape[1])
            read, fill = ((matrix[:, part], bias[part]) for matrix, bias in (head, head_gradient))
            terms.append(readout_loss(codes[: len(wanted)], wanted, weight, read, fill))
    for _, slope in terms:
        slopes[: len(slope)] += slope
    backward(layers, outputs, slopes, sharpness, gradients)
    return sum(loss for loss, _ in terms)


class Descent:
    """Takes a run of steps from a saved state. The same steps give the same state anywhere."""

    def __init__(
        self, examples: Examples, scaler: Scaler, regime: Regime, state: np.ndarray | None
    ) -> None:
        self.examples, self.scaler, self.regime = examples, scaler, regime
        outline = examples.outline
        self.loaded: tuple[int, np.ndarray, Batches] | None = None
        targets = examples.validation().selection.targets if regime.target else None
        head = outline.width * bool(regime.geometry) + (0 if targets is None else targets.shape[1])
        self.network = Network(outline.width, regime.hidden, regime.n_bits, head)
        self.state = np.zeros((3, self.network.n_parameters), np.float32)
        if state is None:
            self.state[0] = self.network.initial_parameters(np.random.default_rng(regime.seed))
        else:
            self.state[:] = state
        self.unlabelled = None
        if regime.geometry and outline.training_rows < 0.6 * outline.n_rows:
            self.unlabelled = scaler.transform(examples.sample())

    def run(self, steps: range) -> None:
        regime = self.regime
        random = np.random.default_rng([regime.seed, steps.start, 1])
        gradient = np.zeros(self.network.n_parameters, np.float32)
        # Drawing fresh noise would cost as much as the step, so steps read one table at random.
        noise = random.standard_normal(3 * regime.batch_rows * self.network.width + 4096, "f4")
        noise *= regime.noise
        for step, (batch, clean, targets) in zip(steps, self._stream(steps, random), strict=False):
            if self.unlabelled is not None:
                extra = random.integers(len(self.unlabelled), size=regime.batch_rows // 2)
                clean = np.concatenate([clean, self.unlabelled[extra]])
            start = random.integers(len(noise) - clean.size)
            inputs = clean + noise[start : start + clean.size].reshape(clean.shape)
            done = (step + 0.5) / regime.steps
            sharpness = regime.sharpness**done
            batch_loss(
                self.network,
                regime,
                self.state[0],
                gradient,
                batch,
                inputs,
                clean,
                targets,
                sharpness,
            )
            rate = regime.rate * min(done / _WARM_UP_SHARE, 1.0, 2 * (1 - done))
            adam_step(self.state, gradient, step + 1, rate, regime.weight_decay)

    def _stream(
        self, steps: range, random: np.random.Generator
    ) -> Iterator[tuple[Batch, np.ndarray, np.ndarray | None]]:
        """Batches with their scaled rows and targets, from the partitions in turn."""
        n_partitions = self.examples.outline.n_partitions
        # A visit is cut short where whole ones would leave some partitions unseen.
        longest_visit = -(-self.regime.steps // n_partitions)
        turn = steps.start * n_partitions // self.regime.steps
        while True:
            scaled, batches = self._load(turn % n_partitions)

            def bits_of(places: np.ndarray, scaled: np.ndarray = scaled) -> np.ndarray:
                return forward(self.network.layers(self.state[0])[:-1], scaled[places], 1)[-1] > 0

            mine = random.random() < self.regime.hard and steps.start > 0
            for batch in islice(batches.epoch(random, bits_of if mine else None), longest_visit):
                targets = None if batches.targets is None else batches.targets[batch.places]
                yield batch, scaled[batch.places], targets
            turn += 1

    def _load(self, number: int) -> tuple[np.ndarray, Batches]:
        if self.loaded is None or self.loaded[0] != number:
            partition = self.examples.partition(number)
            batches = Batches(partition.selection, self.examples.outline, self.regime)
            self.loaded = number, self.scaler.transform(partition.features), batches
        return self.loaded[1:]
