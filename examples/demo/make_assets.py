"""Trains the demo's network on Fashion-MNIST, and cuts the demo's sample from it.

apt-get install dataset-fashion-mnist
./dev exec python examples/demo/make_assets.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from network import MEAN, STD, Network

HERE = Path(__file__).parent
EPOCHS, BATCH = 4, 100


def read(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images[16:], np.uint8).reshape(-1, 28, 28), np.frombuffer(
        labels[8:], np.uint8
    )


def train(pixels: np.ndarray, classes: np.ndarray) -> Network:
    torch.manual_seed(0)
    images, labels = (
        (torch.tensor(pixels)[:, None] / 255 - MEAN) / STD,
        torch.tensor(classes).long(),
    )
    network = Network().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, EPOCHS * len(images) // BATCH)
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().data
    for name, split, count in [("train", "train", 2000), ("test", "t10k", 1000)]:
        images, labels = read(folder, split)
        np.savez_compressed(HERE / f"{name}.npz", input0=images[:count], labels=labels[:count])
    weights = train(*read(folder, "train")).state_dict()
    np.savez_compressed(
        HERE / "weights.npz", **{name: value.numpy() for name, value in weights.items()}
    )


if __name__ == "__main__":
    main()
