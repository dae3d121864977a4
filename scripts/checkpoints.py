"""Averages five perturbed copies of a language model between real processes on loopback.

Each site shards its copy differently. Transformers must load every site's output folder, find the plain mean
in it, and generate text. Then PyTorch's own checkpoints, with tied weights, make the same trip in small.
It needs torch and transformers, about 10 GB of memory and 4 GB of disk.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from sites import Sites, release_build, succeed
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARD_SIZES = ["1GB", "200MB", "100MB", "70MB", "30MB"]
PARTIES = len(SHARD_SIZES)

Weights = dict[str, torch.Tensor]


def perturb(model: torch.nn.Module, total: Weights) -> None:
    """Moves each weight by about 1%, and adds the new weights to `total`."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.mul_(1 + 0.01 * torch.randn(weight.shape))
    for name, weight in model.state_dict().items():
        total[name] = total.get(name, 0) + weight.double()


def check_mean(found: Weights, total: Weights) -> None:
    """Each weight must be the plain mean to within 1e-7, 1e-6 of its size and the rounding to its dtype."""
    assert found.keys() == total.keys()
    for name, weight in found.items():
        mean = total[name] / PARTIES
        allowed = (1e-6 + torch.finfo(weight.dtype).eps / 2) * mean.abs() + 1e-7
        assert ((weight.double() - mean).abs() <= allowed).all(), name


def aggregate(sites: Sites, round_id: str, suffix: str, serve: str) -> None:
    """Each party sends `site-N` and receives `mean-N`, with this suffix."""
    common = f"federation.toml --id {round_id}"
    processes = [sites.run("server", f"serve {common} --key server.key {serve}")]
    for party in range(PARTIES):
        files = f"--key party-{party}.key --input site-{party}{suffix} --output mean-{party}{suffix}"
        processes.append(sites.run(f"party-{party}", f"join {common} {files}"))
    server, *parties = succeed(processes)
    assert server.report["included"] == list(range(PARTIES))
    print(
        f"{round_id}: {server.report['dim']:,} values in {server.report['elapsed_s']:.1f} s; at most "
        f"{max(party.peak_mb for party in parties):.0f} MB at a party, {server.peak_mb:.0f} MB at the server"
    )


def folders(sites: Sites) -> None:
    original = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    total: Weights = {}
    for party, size in enumerate(SHARD_SIZES):
        model = AutoModelForCausalLM.from_pretrained(original)
        perturb(model, total)
        model.save_pretrained(sites.folder / f"site-{party}", max_shard_size=size)
        AutoTokenizer.from_pretrained(original).save_pretrained(sites.folder / f"site-{party}")

    aggregate(sites, "folders", "/", serve="")

    for party in range(PARTIES):
        site, mean = sites.folder / f"site-{party}", sites.folder / f"mean-{party}"
        assert {file.name for file in mean.iterdir()} == {file.name for file in site.iterdir()}
        model, loading = AutoModelForCausalLM.from_pretrained(mean, output_loading_info=True)
        assert not any(loading.values()), loading
        check_mean(model.state_dict(), total)
        print(f"site {party}: the plain mean, in {len(list(mean.glob('*.safetensors')))} shards")

    tokenizer = AutoTokenizer.from_pretrained(mean)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, -8:])
    print(f"the mean answers: {answer!r}")
    assert "Paris" in answer


def state_dicts(sites: Sites) -> None:
    config = GPT2Config(n_layer=1, n_head=2, n_embd=8, vocab_size=50, bos_token_id=0, eos_token_id=0)
    total: Weights = {}
    for party in range(PARTIES):
        model = AutoModelForCausalLM.from_config(config)
        perturb(model, total)
        torch.save({"epoch": 1, "model": model.state_dict()}, sites.folder / f"site-{party}.pt")

    aggregate(sites, "state-dicts", ".pt", serve="--output server.pt")

    for name in ("mean-0.pt", "server.pt"):
        state = torch.load(sites.folder / name, weights_only=True, mmap=True)
        check_mean(state, total)
        assert state["lm_head.weight"].is_set_to(state["transformer.wte.weight"])
        model.load_state_dict(state)
    print("torch.load gives the plain mean, with its weights tied")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, nargs="?", default=release_build(), help="the hushsum command")
    binary = parser.parse_args().binary.resolve()
    torch.manual_seed(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Sites(binary, Path(folder), "mean", PARTIES, dim=0) as sites,
    ):
        folders(sites)
        state_dicts(sites)


if __name__ == "__main__":
    main()
