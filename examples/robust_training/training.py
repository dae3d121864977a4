"""Federated gradient descent with client momentum, while some parties attack."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import attacks
import hushsum
import numpy as np
from dataset import Dataset, Floats, Indices, split
from model import Perceptron
from rules import Protocol, Rule

# A model with a parameter beyond this has diverged. Soon its gradients would not fit the secure mean.
DIVERGED = 1e3


@dataclass(frozen=True)
class Settings:
    """train.py's options, which explain each."""

    parties: int = 100
    attackers: int = 25
    attack: str = "none"
    cheat: str | None = None
    alpha: float = 1.0
    rule: str = "median"
    bits: int | None = None
    range: float | None = None
    plain: bool = False
    steps: int = 800
    learning_rate: float = 0.05
    schedule: str = "linear"
    momentum: float = 0.9
    batch: int = 25
    hidden: int = 100
    test_every: int = 25
    seed: int = 0


class Training:
    """One run. The honest parties come first and hold all the data."""

    def __init__(self, settings: Settings, data: Dataset) -> None:
        self.settings, self.data = settings, data
        self.honest = settings.parties - settings.attackers
        # With separate streams, a seed gives all rules and attacks the same split, start and honest batches.
        setup, self.honest_rng, self.attack_rng = np.random.default_rng(settings.seed).spawn(3)
        self.shards = split(data.train.labels, self.honest, settings.alpha, setup)
        self.model = Perceptron(data.train.images.shape[1], settings.hidden, data.classes, setup)
        self.rule = Rule(settings.rule, settings.attackers, settings.bits, settings.range)
        self.protocol = Protocol(range(self.honest, settings.parties), settings.cheat)
        self.forgery = attacks.FORGERIES.get(settings.attack) if settings.attackers else None
        trainers = self.honest if self.forgery else settings.parties
        self.momenta = np.zeros((trainers, len(self.model.parameters)), np.float32)
        self.aggregate = np.zeros_like(self.model.parameters)
        self.strengths: Counter[float] = Counter()

    def step(self, learning_rate: float) -> None:
        self._update_momenta()
        updates = list(self.momenta)
        if self.forgery:
            attackers = self.settings.attackers
            forged, strength = attacks.forge(
                self.forgery, self.momenta, attackers, self._rehearse, self.attack_rng
            )
            updates += [forged] * attackers
            self.strengths[strength] += 1
        engine = hushsum.plain if self.settings.plain else self.protocol
        self.aggregate = self.rule.apply(engine, updates, self.aggregate)
        self.model.parameters -= learning_rate * self.aggregate

    def _update_momenta(self) -> None:
        # An attacker that trains has a copy of an honest party's data.
        rngs = [self.honest_rng] * self.honest + [self.attack_rng] * (len(self.momenta) - self.honest)
        batches = np.array(
            [
                rng.choice(self.shards[party % self.honest], self.settings.batch)
                for party, rng in enumerate(rngs)
            ]
        )
        images, labels = self.data.train.images[batches], self.data.train.labels[batches]
        if self.settings.attack == "label-flip":
            labels[self.honest :] = attacks.flip(labels[self.honest :], self.data.classes)
        kept = self.settings.momentum
        for momentum, gradient in zip(
            self.momenta, self.model.gradients(images, labels, 1 - kept), strict=True
        ):
            momentum *= kept
            momentum += gradient

    def _rehearse(self, updates: list[Floats], coordinates: Indices) -> Floats:
        return self.rule.apply(hushsum.plain, updates, self.aggregate[coordinates])


def train(
    settings: Settings, data: Dataset, tested: Callable[[int, float], None] = lambda *_: None
) -> dict[str, Any]:
    """Trains to the end or until the model diverges, and reports. `tested` hears each step and accuracy."""
    wall, cpu = time.perf_counter(), time.process_time()
    run, curve = Training(settings, data), []
    for step in range(1, settings.steps + 1):
        decay = 1 - (step - 1) / settings.steps if settings.schedule == "linear" else 1
        run.step(settings.learning_rate * decay)
        diverged = bool(np.abs(run.model.parameters).max() > DIVERGED)
        if diverged or step % settings.test_every == 0 or step == settings.steps:
            curve.append((step, run.model.accuracy(data.test)))
            tested(*curve[-1])
        if diverged:
            break
    return {
        "accuracy": curve[-1][1],
        "peak_accuracy": max(accuracy for _, accuracy in curve),
        "diverged": diverged,
        "parameters": len(run.model.parameters),
        "model_sha256": hashlib.sha256(run.model.parameters.tobytes()).hexdigest(),
        "wall_s": time.perf_counter() - wall,
        "cpu_s": time.process_time() - cpu,
        "protocol": None
        if settings.plain
        else {**run.protocol.cost, "excluded": sorted(run.protocol.excluded)},
        "attack_strengths": sorted(run.strengths.items()),
        "settings": asdict(settings),
        "curve": curve,
    }
