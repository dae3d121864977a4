"""Aggregates five perturbed copies of ResNet-18, and checks each result against NumPy."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from command import hushsum
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Model = dict[str, NDArray[Any]]
WEIGHTS = [120, 80, 300, 95, 150]
DROPPED, CHEATER = 3, 1


def perturbed(model: Model, seed: int) -> Model:
    rng = np.random.default_rng(seed)

    def noise(tensor: NDArray[Any]) -> NDArray[Any]:
        is_counter = tensor.dtype.kind == "i"
        return rng.integers(0, 1000, tensor.shape) if is_counter else rng.normal(0, 0.01, tensor.shape)

    return {name: np.asarray(tensor + noise(tensor), tensor.dtype) for name, tensor in model.items()}


def check_mean(result: NDArray[Any], stack: NDArray[Any]) -> None:
    mean = np.average(np.delete(stack, DROPPED, 0).astype(np.float64), 0, np.delete(WEIGHTS, DROPPED))
    np.testing.assert_allclose(result, np.rint(mean) if stack.dtype.kind == "i" else mean, 1e-6, 1e-6)


def check_median(result: NDArray[Any], stack: NDArray[Any]) -> None:
    np.testing.assert_array_equal(result, np.median(stack, axis=0))


def check_bracket(result: NDArray[Any], stack: NDArray[Any]) -> None:
    honest = np.sort(np.delete(stack, CHEATER, 0), axis=0)
    assert np.all((honest[1] <= result) & (result <= honest[2]))


def main() -> None:
    model = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    copies = [perturbed(model, seed) for seed in range(len(WEIGHTS))]
    print(f"{sum(tensor.size for tensor in model.values()):,} values in {len(model)} tensors")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"site-{site}.safetensors") for site in range(len(copies))]
        output = Path(folder, "result.safetensors")
        for file, copy in zip(files, copies, strict=True):
            save_file(copy, file)
        for job, check in [
            (f"mean --weights {','.join(map(str, WEIGHTS))} --drop {DROPPED}", check_mean),
            ("median", check_median),
            (f"median --cheat mixed --cheaters {CHEATER}", check_bracket),
        ]:
            run = hushsum("simulate", *job.split(), "--output", output, *files)
            result = load_file(output)
            assert result.keys() == model.keys()
            for name, tensor in model.items():
                assert (result[name].dtype, result[name].shape) == (tensor.dtype, tensor.shape)
                check(result[name], np.stack([copy[name] for copy in copies]))
            print(
                f"{job}: right; {run.wall_s:.2f} s, {run.report['cpu_s']['total']:.2f} s of CPU, "
                f"{run.peak_mib:.0f} MiB, {run.report['bytes']['party_max'] / 1e6:.0f} MB a party"
            )


if __name__ == "__main__":
    main()
