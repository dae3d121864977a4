"""The model and the data. Nothing here knows of hushsum."""

import torch
from sklearn.datasets import load_digits

Data = tuple[torch.Tensor, torch.Tensor]


def new_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))


def load(partition: int, partitions: int) -> Data:
    """One node's share of the training digits."""
    images, labels = _digits(held_out=False)
    return images[partition::partitions], labels[partition::partitions]


def train(model: torch.nn.Module, data: Data) -> None:
    images, labels = data
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(5):
        for batch in torch.randperm(len(labels)).split(16):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()


def accuracy(model: torch.nn.Module) -> float:
    images, labels = _digits(held_out=True)
    return float((model(images).argmax(1) == labels).float().mean())


def _digits(held_out: bool) -> Data:
    images, labels = load_digits(return_X_y=True)
    chosen = (torch.arange(len(labels)) % 5 == 0) == held_out
    return torch.tensor(images / 16, dtype=torch.float32)[chosen], torch.tensor(labels)[chosen]
