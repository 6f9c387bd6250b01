"""Trains a prepared file in stock PyTorch, on as many processes as torchrun starts.

qatc prepare model.pt --qat -o prepared.pt
torchrun --nproc-per-node 2 examples/distributed.py prepared.pt data.npz trained.pt
qatc convert trained.pt -o model.qatc
"""

import os
import sys

import numpy as np
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def main(prepared_file: str, data_file: str, output: str) -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    with np.load(data_file) as arrays:
        data = TensorDataset(torch.tensor(arrays["input0"]), torch.tensor(arrays["labels"]))
    sampler = DistributedSampler(data)

    prepared = torch.jit.load(prepared_file, map_location=device).train()
    # Before each step this copies rank 0's buffers, and so its ranges, to the other ranks.
    model = DistributedDataParallel(prepared)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        if epoch == 1:
            prepared.freeze_bn_stats()
        if epoch == 2:
            prepared.disable_observer()
        for images, labels in DataLoader(data, 32, sampler=sampler):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                model(images.to(device)), labels.to(device)
            ).backward()
            optimizer.step()

    checksum = sum(value.double().sum().item() for value in prepared.state_dict().values())
    sys.stdout.write(f"rank {distributed.get_rank()}: weights and ranges sum to {checksum!r}\n")
    if distributed.get_rank() == 0:
        prepared.save(output)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
