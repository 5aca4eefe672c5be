"""The steps of training, streamed over the partitions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np

from bsse.kernels.descent import adam_step
from bsse.learning.examples.records import TrainingExamples
from bsse.learning.joint.batches import Batch, Batches
from bsse.learning.joint.inputs import Inputs
from bsse.learning.joint.losses import (
    angle_loss,
    neighbour_loss,
    partner_loss,
    ranking_loss,
    readout_loss,
    unit_rows,
)
from bsse.learning.joint.network import Network, SoftCodes, backward
from bsse.learning.joint.regime import Regime
from bsse.model.embedding import Embedding

_WARM_UP_SHARE = 0.05
_TARGET_WEIGHT = 4.0
_ANGLE_SHARE = 0.25  # of the geometry's weight
_MINED_SHARE = 0.4  # of the visits to a partition
_MOSTLY_LABELLED = 0.6  # With a smaller share of the rows in training, the rest join in.


@dataclass(frozen=True)
class Objective:
    network: Network
    geometry: float
    spreads: np.ndarray | None = None  # of the inputs, where those are main components

    def evaluate(
        self,
        parameters: np.ndarray,
        batch: Batch,
        clean: np.ndarray,
        noise: np.ndarray,
        sharpness: float,
        gradient: np.ndarray,
    ) -> float:
        """The loss of one batch. Fills `gradient`.

        `clean` holds the batch's rows, and then any unlabelled ones, as `Inputs.of` gives them.
        The head reads the inputs back, if geometry is kept, and then the targets.
        """
        *layers, head = self.network.layers(parameters)
        *gradients, head_gradient = self.network.layers(gradient)
        outputs = self.network.outputs(layers, clean + noise)
        clean = clean[:, : self.network.width]
        soft = SoftCodes(outputs[-1], sharpness)
        codes = soft.codes
        choice_loss = partner_loss if batch.targets is None else neighbour_loss
        terms = [choice_loss(codes[: len(batch.places)], batch.wanted, batch.contrast)]
        if len(batch.dissimilar):
            terms.append(ranking_loss(codes, batch.similar, batch.dissimilar, batch.contrast))
        layout = clean
        if self.geometry and self.spreads is not None:
            # What neighbours share in wide rows is their direction along the largest components.
            directions, _ = unit_rows(clean * self.spreads)
            terms.append(angle_loss(codes, directions, _ANGLE_SHARE * self.geometry))
            layout = directions * directions.shape[1] ** 0.5
        start = 0
        for wanted, weight in ((layout, self.geometry), (batch.targets, _TARGET_WEIGHT)):
            if wanted is not None and weight:
                part = slice(start, start := start + wanted.shape[1])
                read, fill = (
                    (matrix[:, part], bias[part]) for matrix, bias in (head, head_gradient)
                )
                terms.append(readout_loss(codes[: len(wanted)], wanted, weight, read, fill))
        slopes = np.zeros_like(codes)
        for _, slope in terms:
            slopes[: len(slope)] += slope
        backward(layers, outputs, soft.pull_back(slopes), gradients)
        return sum(loss for loss, _ in terms)


@dataclass(frozen=True)
class Leg:
    """A run of one replica's steps."""

    steps: range
    replica: int
    n_replicas: int
    turn: int  # the visits that it has paid to its partitions before
    mining: bool  # whether the code is good enough to find hard negatives with


class Descent:
    """Takes runs of steps. It keeps up to `cache_bytes` of partitions, and reads the rest again."""

    def __init__(
        self, examples: TrainingExamples, inputs: Inputs, regime: Regime, cache_bytes: int
    ) -> None:
        self._examples, self._inputs, self._regime = examples, inputs, regime
        self._room = cache_bytes
        self._kept: dict[int, tuple[np.ndarray, Batches]] = {}
        targets = self._load(0)[1].targets
        head = inputs.width * bool(regime.geometry) + (0 if targets is None else targets.shape[1])
        self.network = Network(inputs.width, regime.hidden, regime.n_bits, head)
        outline = examples.outline
        self._unlabelled = None
        if regime.geometry and outline.training_rows < _MOSTLY_LABELLED * outline.n_rows:
            self._unlabelled = inputs.of(examples.sample())

    def initial_state(self) -> np.ndarray:
        """The state that `adam_step` works on."""
        state = np.zeros((3, self.network.n_parameters), np.float32)
        random = np.random.default_rng(self._regime.seed)
        state[0] = self.network.initial_parameters(random, self._inputs.start is not None)
        return state

    def embedding(self, parameters: np.ndarray) -> Embedding:
        return self.network.embedding(parameters, self._inputs)

    def run(self, start: np.ndarray, leg: Leg) -> tuple[np.ndarray, int]:
        """The state after `leg`, and the next turn. One leg from one state always ends alike."""
        regime, state, steps = self._regime, start.copy(), leg.steps
        objective = Objective(self.network, regime.geometry, self._inputs.spreads)
        random = np.random.default_rng([regime.seed, steps.start, 1 + leg.replica])
        gradient = np.zeros_like(state[0])
        # Drawing fresh noise would cost as much as a step, so steps read one table at random.
        width = self._load(0)[0].shape[1]
        table = random.standard_normal(4 * regime.batch_rows * width + 2**14, "f4")
        table *= regime.noise
        batches = self._stream(state[0], leg, turns := count(leg.turn), random)
        for step, (batch, clean) in zip(steps, batches, strict=False):
            if self._unlabelled is not None:
                extra = random.integers(len(self._unlabelled), size=regime.batch_rows)
                clean = np.concatenate([clean, self._unlabelled[extra]])
            noise = table[random.integers(len(table) - clean.size) :][: clean.size]
            done = (step + 0.5) / regime.steps
            sharpness = regime.sharpness**done
            objective.evaluate(
                state[0], batch, clean, noise.reshape(clean.shape), sharpness, gradient
            )
            rate = regime.rate * min(done / _WARM_UP_SHARE, 1.0, 1.5 * (1 - done))
            adam_step(state, gradient, step + 1, rate, regime.weight_decay)
            if regime.sparsity:
                _shrink_rows(self.network.layers(state[0])[0][0], rate * regime.sparsity)
        return state, next(turns)

    def _stream(
        self, parameters: np.ndarray, leg: Leg, turns: Iterator[int], random: np.random.Generator
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Batches with their inputs, from the replica's partitions in turn."""
        own = range(leg.replica, self._examples.outline.n_partitions, leg.n_replicas)
        # A visit is cut short where whole ones would leave some partitions unseen.
        longest_visit = max(self._regime.steps // len(own), 1)
        for turn in turns:
            rows, batches = self._load(own[turn % len(own)])
            mining = leg.mining and random.random() < _MINED_SHARE
            bits_of = partial(self._bits, parameters, rows) if mining else None
            for batch in islice(batches.epoch(random, bits_of), longest_visit):
                yield batch, rows[batch.places]

    def _bits(self, parameters: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.network.outputs(self.network.layers(parameters)[:-1], rows[places])[-1] > 0

    def _load(self, number: int) -> tuple[np.ndarray, Batches]:
        if number in self._kept:
            return self._kept[number]
        partition = self._examples.partition(number)
        rows = self._inputs.of(partition.features)
        loaded = rows, Batches(partition.selection, self._examples.outline, self._regime)
        # Partitions come round in a cycle, where keeping the first ones beats any eviction.
        self._room -= rows.nbytes + loaded[1].n_bytes
        if self._room >= 0 or not self._kept:
            self._kept[number] = loaded
        return loaded


def _shrink_rows(coefficients: np.ndarray, amount: float) -> None:
    """The group lasso's step: take `amount` off each row's root mean square, down to 0."""
    sizes = np.sqrt(np.mean(coefficients**2, axis=1, keepdims=True))
    coefficients *= 1 - amount / np.maximum(sizes, amount)
