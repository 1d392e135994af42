"""Trains the MLP with PyTorch, on minibatches sampled from the replay memory."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT
from dishstream.text.inference.network import (
    EMBEDDING_COUNT,
    EMBEDDING_SIZE,
    Network,
    create_network,
    get_embedding_index,
    update_max_pool,
)
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.text.training.replay import BUILT_IN_TASK, ReplayMemory, prefetch_row
from dishstream.text.weights import Floats
from dishstream.utils.jit import kernel

_BATCH_SIZE = 256
_EMBEDDING_LEARNING_RATE = 0.2
_LAYER_LEARNING_RATE = 0.05
_WORD_DROPOUT = 0.2
_EMBEDDING_INIT_SCALE = 0.05
_ADAGRAD_EPSILON = 1e-3


class _Minibatch(NamedTuple):
    words: NDArray[np.int64]
    """The distinct rows of the embedding table that the minibatch uses."""
    inputs: NDArray[np.int64]
    """The features of all samples, concatenated, as indices into `words`."""
    input_stops: NDArray[np.int64]
    """The end of each sample in `inputs`."""


class MLPTrainer:
    def __init__(self) -> None:
        self.network = create_network()
        rng = np.random.default_rng(0)
        self.network.hidden[:] = rng.normal(0, EMBEDDING_SIZE**-0.5, self.network.hidden.shape)
        # AdaGrad's sums of squared gradients: one per embedding, and one per weight of the layers.
        self._accumulators = Network(
            embeddings=np.zeros((EMBEDDING_COUNT, 1), np.float32),
            hidden=np.zeros_like(self.network.hidden),
            output=np.zeros_like(self.network.output),
        )
        self._step_count = 0
        self._word_positions = np.zeros(EMBEDDING_COUNT, np.int32)

    def train_network(self, memory: ReplayMemory, step_count: int) -> None:
        rows = memory.rows_by_task[BUILT_IN_TASK, : memory.task_sizes[BUILT_IN_TASK]]
        if not len(rows):
            return
        # With several threads, the summation order and so the rounding would be non-deterministic.
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            for _ in range(step_count):
                self._step_count += 1
                rng = np.random.default_rng(self._step_count)
                self._run_step(memory, rows[rng.integers(len(rows), size=_BATCH_SIZE)], rng)
        finally:
            torch.set_num_threads(thread_count)

    def _run_step(self, memory: ReplayMemory, rows: NDArray[np.uint16], rng: np.random.Generator) -> None:
        network, accumulators = self.network, self._accumulators
        keep_mask = rng.random(memory.lengths[rows].sum(), np.float32) >= _WORD_DROPOUT
        batch = _Minibatch(
            *(np.empty(size, np.int64) for size in (len(keep_mask), len(keep_mask), len(rows)))
        )
        words = batch.words[: _gather_minibatch(memory, rows, keep_mask, self._word_positions, batch)]
        # An embedding is initialized when it is first sampled, so that unseen words keep a zero embedding.
        new_words = words[accumulators.embeddings.take(words) == 0]
        initial_values = rng.random((len(new_words), EMBEDDING_SIZE), np.float32)
        network.embeddings[new_words] = _EMBEDDING_INIT_SCALE * initial_values

        # PyTorch's own max-pooling takes longer than the rest of a step.
        maxima = np.zeros((len(rows), EMBEDDING_SIZE), np.float32)
        argmax = np.full(maxima.shape, -1, np.int32)
        _pool_embeddings(network.embeddings.take(words, 0), batch, maxima, argmax)
        pooled, hidden, output = (
            torch.from_numpy(array).requires_grad_() for array in (maxima, network.hidden, network.output)
        )
        activations = torch.addmm(hidden[EMBEDDING_SIZE], pooled, hidden[:EMBEDDING_SIZE]).relu()
        scores = torch.addmm(torch.from_numpy(memory.priors[rows, :DIET_COUNT]), activations, output.T)
        targets = torch.from_numpy(memory.targets[rows, :DIET_COUNT].astype(np.float32))
        loss = (functional.softplus(-targets * scores) * targets.abs()).sum()
        pooled_gradient, hidden_gradient, output_gradient = (
            gradient.numpy() for gradient in torch.autograd.grad(loss, (pooled, hidden, output))
        )

        word_gradient = np.zeros((len(words), EMBEDDING_SIZE), np.float32)
        _update_embeddings(
            network.embeddings, accumulators.embeddings, words, argmax, pooled_gradient, word_gradient
        )
        _update_layer(network.hidden, accumulators.hidden, hidden_gradient)
        _update_layer(network.output, accumulators.output, output_gradient)

    def get_state(self) -> State:
        children = {key: encode_sparse(array) for key, array in self._get_stored_arrays().items()}
        return State.from_children(children, steps=self._step_count)

    def restore(self, state: State) -> None:
        self.network.hidden[:] = 0
        for key, array in self._get_stored_arrays().items():
            decode_sparse_into(array, state.get_child(key))
        self._step_count = state.meta["steps"]

    def _get_stored_arrays(self) -> dict[str, Floats]:
        """The keys are part of checkpoint format 1."""
        return {
            "0": self.network.embeddings,
            "1": self.network.hidden,
            "2": self.network.output,
            "3": self._accumulators.embeddings,
            "4": self._accumulators.hidden,
            "5": self._accumulators.output,
        }


def _update_layer(layer: Floats, accumulator: Floats, gradient: Floats) -> None:
    """Take an AdaGrad step, in place."""
    accumulator += np.square(gradient) + _ADAGRAD_EPSILON
    layer -= _LAYER_LEARNING_RATE * gradient / np.sqrt(accumulator)


@kernel
def _gather_minibatch(
    memory: ReplayMemory,
    rows: NDArray[np.uint16],
    keep_mask: NDArray[np.bool_],
    word_positions: NDArray[np.int32],
    batch: _Minibatch,
) -> int:
    """Fill `batch` with the features of `rows` that are set in `keep_mask`. Returns the distinct word count.

    `word_positions` is a scratch buffer of 1-based positions in `batch.words`, all zeros before and after.
    """
    word_count = input_count = feature = 0
    for sample, row in enumerate(rows):
        prefetch_row(memory, int(np.int64(rows[min(sample + 2, len(rows) - 1)])))
        for code in memory.codes[row, : memory.lengths[row]]:
            word = get_embedding_index(code, memory.salts[row])
            if word >= 0 and keep_mask[feature]:
                if not word_positions[word]:
                    batch.words[word_count] = word
                    word_count += 1
                    word_positions[word] = word_count
                batch.inputs[input_count] = word_positions[word] - 1
                input_count += 1
            feature += 1
        batch.input_stops[sample] = input_count
    for word in batch.words[:word_count]:
        word_positions[word] = 0
    return word_count


@kernel
def _pool_embeddings(
    embeddings: Floats, batch: _Minibatch, maxima: Floats, argmax: NDArray[np.int32]
) -> None:
    """`embeddings` has one row per element of `batch.words`."""
    stops = batch.input_stops
    for sample in range(len(stops)):
        for index in batch.inputs[stops[sample - 1] if sample else 0 : stops[sample]]:
            update_max_pool(embeddings[np.uint64(index)], index, maxima[sample], argmax[sample])


@kernel
def _update_embeddings(
    embeddings: Floats,
    accumulators: Floats,
    words: NDArray[np.int64],
    argmax: NDArray[np.int32],
    pooled_gradient: Floats,
    word_gradient: Floats,
) -> None:
    """Take a row-wise AdaGrad step. Each pooled dimension's gradient goes to its argmax word."""
    embedding_size = word_gradient.shape[1]
    for sample in range(len(argmax)):
        for dimension in range(embedding_size):
            if argmax[sample, dimension] >= 0:
                word_gradient[argmax[sample, dimension], dimension] += pooled_gradient[sample, dimension]
    for index, word in enumerate(words):
        squared_norm = np.float32(0)
        for dimension in range(embedding_size):
            squared_norm += word_gradient[index, dimension] * word_gradient[index, dimension]
        accumulators[word, 0] += squared_norm / embedding_size + _ADAGRAD_EPSILON
        rate = np.float32(_EMBEDDING_LEARNING_RATE) / np.sqrt(accumulators[word, 0])
        for dimension in range(embedding_size if squared_norm else 0):
            embeddings[word, dimension] -= rate * word_gradient[index, dimension]
