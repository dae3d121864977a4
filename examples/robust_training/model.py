"""A perceptron with one hidden layer of ReLUs and a cross-entropy loss, held in one flat vector."""

import math
from collections.abc import Iterator

import numpy as np
from dataset import Examples, Floats, Indices


class Perceptron:
    def __init__(self, pixels: int, hidden: int, classes: int, rng: np.random.Generator) -> None:
        self._shapes = [(hidden, pixels), (hidden,), (classes, hidden), (classes,)]
        # PyTorch's default for a linear layer.
        bounds = [inputs**-0.5 for inputs in (pixels, pixels, hidden, hidden)]
        parts = [rng.uniform(-bound, bound, shape) for bound, shape in zip(bounds, self._shapes, strict=True)]
        self.parameters: Floats = np.concatenate(parts, axis=None, dtype=np.float32)

    def accuracy(self, examples: Examples) -> float:
        _, logits = self._forward(examples.images)
        return float(np.mean(logits.argmax(axis=1) == examples.labels))

    def gradients(self, images: Floats, labels: Indices, scale: float) -> Iterator[Floats]:
        """`scale` times each party's gradient, for batches indexed by party and example.

        All come in the same buffer, which therefore stays in the cache.
        """
        parties, batch = labels.shape
        hidden, logits = self._forward(images.reshape(parties * batch, -1))
        by_logits = np.exp(logits - logits.max(axis=1, keepdims=True))
        by_logits /= by_logits.sum(axis=1, keepdims=True)
        by_logits[np.arange(parties * batch), labels.ravel()] -= 1
        by_logits *= scale / batch
        by_hidden = by_logits @ self._layers(self.parameters)[2] * (hidden > 0)

        gradient = np.empty_like(self.parameters)
        inner, inner_bias, outer, outer_bias = self._layers(gradient)
        for party in range(parties):
            own = slice(party * batch, (party + 1) * batch)
            np.matmul(by_hidden[own].T, images[party], out=inner)
            np.matmul(by_logits[own].T, hidden[own], out=outer)
            by_hidden[own].sum(axis=0, out=inner_bias)
            by_logits[own].sum(axis=0, out=outer_bias)
            yield gradient

    def _forward(self, images: Floats) -> tuple[Floats, Floats]:
        inner, inner_bias, outer, outer_bias = self._layers(self.parameters)
        hidden = np.maximum(images @ inner.T + inner_bias, 0)
        return hidden, hidden @ outer.T + outer_bias

    def _layers(self, vector: Floats) -> list[Floats]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes[:-1]])
        return [part.reshape(shape) for part, shape in zip(np.split(vector, ends), self._shapes, strict=True)]
