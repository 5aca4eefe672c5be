"""The steps of gradient descent, which a worker takes over its partitions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np

from bsse.kernels.descent import adam_step
from bsse.learning.examples.types import TrainingExamples
from bsse.learning.joint.batches import Batch, Batches
from bsse.learning.joint.hyperparameters import Hyperparameters
from bsse.learning.joint.inputs import NetworkInputs
from bsse.learning.joint.losses import (
    angle_loss,
    neighbour_loss,
    partner_loss,
    ranking_loss,
    readout_loss,
    unit_rows,
)
from bsse.learning.joint.network import Layer, Network, SoftCodes, backward
from bsse.model.embedding import Embedding

_WARM_UP_SHARE = 0.05  # of the steps, while Adam's estimates of the gradient are still rough
_DECAY_SLOPE = 1.5  # The learning rate falls to 0 over the last two thirds of the steps.
_TARGET_WEIGHT = 4.0  # Tuned. More makes the code store the targets, and less their neighbours.
_ANGLE_SHARE = 0.25  # of the geometry's weight. Tuned: more favours angles over reconstruction.
_MINED_SHARE = 0.4  # of the visits to a partition. Tuned: the others keep easy negatives in view.
_MOSTLY_LABELLED = 0.6  # With a smaller share of the rows in training, the rest join in.


@dataclass(frozen=True)
class Objective:
    """The sum of the losses that training lowers."""

    network: Network
    geometry: float
    spreads: np.ndarray | None = None  # of the inputs, where those are principal components

    def evaluate(
        self,
        parameters: np.ndarray,
        batch: Batch,
        clean: np.ndarray,
        noise: np.ndarray,
        sharpness: float,
        gradient: np.ndarray,
    ) -> float:
        """Return the loss of one batch, and fill `gradient`.

        `clean` holds the batch's rows and then any unlabelled ones, from `NetworkInputs.transform`.
        The head's outputs reconstruct the inputs, if geometry is kept, and then the targets.
        """
        *layers, head = self.network.layers(parameters)
        *layer_gradients, head_gradient = self.network.layers(gradient)
        outputs = self.network.outputs(layers, clean + noise)
        soft = SoftCodes(outputs[-1], sharpness)
        codes, scale = soft.codes, batch.inverse_temperature

        labelled = codes[: len(batch.positions)]
        if batch.targets is None:
            terms = [partner_loss(labelled, batch.affinities, scale, batch.rivals)]
        else:
            terms = [neighbour_loss(labelled, batch.affinities, scale)]
        if len(batch.dissimilar):
            terms.append(ranking_loss(codes, batch.similar, batch.dissimilar, scale))
        readouts = []
        if self.geometry:
            inputs = clean[:, : self.network.width]
            if self.spreads is not None:
                # Neighbours among wide rows share their direction along the largest components.
                directions, _ = unit_rows(inputs * self.spreads)
                terms.append(angle_loss(codes, directions, _ANGLE_SHARE * self.geometry))
                inputs = directions * directions.shape[1] ** 0.5
            readouts.append((inputs, self.geometry))
        if batch.targets is not None:
            readouts.append((batch.targets, _TARGET_WEIGHT))
        start = 0
        for truth, weight in readouts:
            columns = slice(start, start + truth.shape[1])
            part, part_gradient = _columns(head, columns), _columns(head_gradient, columns)
            terms.append(readout_loss(codes[: len(truth)], truth, weight, part, part_gradient))
            start = columns.stop

        code_gradient = np.zeros_like(codes)
        for _, term_gradient in terms:
            code_gradient[: len(term_gradient)] += term_gradient
        backward(layers, outputs, soft.backward(code_gradient), layer_gradients)
        return sum(loss for loss, _ in terms)


@dataclass(frozen=True)
class LocalSteps:
    """The steps that one replica takes alone, between two averagings of the replicas."""

    steps: range
    replica: int
    n_replicas: int
    visits: int  # how many it has paid to its partitions before
    mining: bool  # whether the code is good enough to find hard negatives with


class Descent:
    """Takes runs of steps. It keeps up to `cache_bytes` of partitions, and reads the rest again."""

    def __init__(
        self,
        examples: TrainingExamples,
        inputs: NetworkInputs,
        hyperparameters: Hyperparameters,
        cache_bytes: int,
    ) -> None:
        self._examples = examples
        self._inputs = inputs
        self._hyperparameters = hyperparameters
        self._free_bytes = cache_bytes
        self._cache: dict[int, tuple[np.ndarray, Batches]] = {}
        first_rows, first_batches = self._load(0)
        self._row_width = first_rows.shape[1]
        head_outputs = inputs.width if hyperparameters.geometry else 0
        if first_batches.targets is not None:
            head_outputs += first_batches.targets.shape[1]
        self.network = Network(
            inputs.width, hyperparameters.hidden, hyperparameters.n_bits, head_outputs
        )
        summary = examples.summary
        self._unlabelled = None
        if hyperparameters.geometry and summary.training_rows < _MOSTLY_LABELLED * summary.n_rows:
            self._unlabelled = inputs.transform(examples.sample())

    def initial_state(self) -> np.ndarray:
        """Return the (3, parameters) state of `adam_step`: the parameters, and their moments."""
        state = np.zeros((3, self.network.n_parameters), np.float32)
        rng = np.random.default_rng(self._hyperparameters.seed)
        state[0] = self.network.initial_parameters(rng, zero_output=self._inputs.start is not None)
        return state

    def embedding(self, parameters: np.ndarray) -> Embedding:
        return self.network.embedding(parameters, self._inputs)

    def run(self, start: np.ndarray, local: LocalSteps) -> tuple[np.ndarray, int]:
        """Return the state after the steps, and the visits so far. A repeated call ends alike."""
        options = self._hyperparameters
        state = start.copy()
        parameters = state[0]
        gradient = np.zeros_like(parameters)
        objective = Objective(self.network, options.geometry, self._inputs.spreads)
        rng = np.random.default_rng([options.seed, local.steps.start, 1 + local.replica])
        # Drawing fresh noise would cost as much as a step, so steps read one table at random.
        noise_table = rng.standard_normal(4 * options.batch_rows * self._row_width + 2**14, "f4")
        noise_table *= options.noise
        visits = count(local.visits)
        batches = self._stream(parameters, local, visits, rng)
        for step, (batch, clean) in zip(local.steps, batches, strict=False):
            if self._unlabelled is not None:
                extra = rng.integers(len(self._unlabelled), size=options.batch_rows)
                clean = np.concatenate([clean, self._unlabelled[extra]])
            offset = rng.integers(len(noise_table) - clean.size)
            noise = noise_table[offset : offset + clean.size].reshape(clean.shape)
            done = (step + 0.5) / options.steps
            objective.evaluate(parameters, batch, clean, noise, options.sharpness**done, gradient)
            rate = options.learning_rate * min(
                done / _WARM_UP_SHARE, 1.0, _DECAY_SLOPE * (1 - done)
            )
            adam_step(state, gradient, step + 1, rate, options.weight_decay)
            if options.sparsity:
                first_coefficients, _ = self.network.layers(parameters)[0]
                _shrink_rows(first_coefficients, rate * options.sparsity)
        return state, next(visits)

    def _stream(
        self,
        parameters: np.ndarray,
        local: LocalSteps,
        visits: Iterator[int],
        rng: np.random.Generator,
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield batches with their inputs, from each of the replica's partitions in turn."""
        partitions = range(local.replica, self._examples.summary.n_partitions, local.n_replicas)
        # A visit is cut short where whole ones would leave some partitions unseen.
        longest_visit = max(self._hyperparameters.steps // len(partitions), 1)
        for visit in visits:
            rows, batches = self._load(partitions[visit % len(partitions)])
            mining = local.mining and rng.random() < _MINED_SHARE
            bits_of = partial(self._bits, parameters, rows) if mining else None
            for batch in islice(batches.epoch(rng, bits_of), longest_visit):
                yield batch, rows[batch.positions]

    def _bits(self, parameters: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.network.outputs(self.network.layers(parameters)[:-1], rows[positions])[-1] > 0

    def _load(self, number: int) -> tuple[np.ndarray, Batches]:
        if number in self._cache:
            return self._cache[number]
        partition = self._examples.partition(number)
        rows = self._inputs.transform(partition.features)
        batches = Batches(partition.selection, self._examples.summary, self._hyperparameters)
        # Partitions come round in a cycle, where keeping the first ones beats any eviction.
        self._free_bytes -= rows.nbytes + batches.n_bytes
        if self._free_bytes >= 0 or not self._cache:
            self._cache[number] = rows, batches
        return rows, batches


def _columns(layer: Layer, columns: slice) -> Layer:
    """Return a view of some of a layer's outputs."""
    coefficients, bias = layer
    return coefficients[:, columns], bias[columns]


def _shrink_rows(coefficients: np.ndarray, amount: float) -> None:
    """Take the group lasso's step: `amount` off each row's root mean square, down to 0."""
    sizes = np.sqrt(np.mean(coefficients**2, axis=1, keepdims=True))
    coefficients *= 1 - amount / np.maximum(sizes, amount)
