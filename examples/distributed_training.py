"""Trains a small transformer through `cudnn.experimental.ops` with DistributedDataParallel, one process per device.

    cudnn-compat run -- torchrun --nproc-per-node 2 examples/distributed_training.py [--save weights.pt]

Each process takes its share of every batch, so the weights do not depend on the number of processes. They use GPUs
if there is one for each, else the CPU. Without torchrun, one process takes the whole batch.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from cudnn.experimental.ops import rms_norm, scaled_dot_product_attention, swiglu_mlp
from torch import nn

SYMBOLS, LENGTH, WIDTH, HEADS, BATCH = 16, 12, 32, 2, 24


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.symbols, self.positions = nn.Embedding(SYMBOLS, WIDTH), nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.scales = nn.Parameter(torch.ones(2, WIDTH))
        self.qkv, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, text):
        x = self.symbols(text) + self.positions
        q, k, v = self.qkv(rms_norm(x, self.scales[0])).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.output(scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return self.head(
            x + swiglu_mlp(rms_norm(x, self.scales[1]), self.gate.weight, self.up.weight, self.down.weight)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--save", help="a file for the trained weights")
    arguments = parser.parse_args()
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if BATCH % processes:
        parser.error(f"the number of processes must divide the batch of {BATCH}")
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)

    torch.manual_seed(0)
    model = trained = Transformer().to(device)
    if processes > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        trained = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.8)
    for step in range(arguments.steps):
        text = torch.randint(SYMBOLS, (BATCH, LENGTH))[rank::processes].to(device)
        # Every position must name the first symbol, which only attention can bring to it.
        loss = F.cross_entropy(trained(text).mT, text[:, :1].expand_as(text))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step in (0, arguments.steps - 1):
            print(f"step {step}: loss {loss.item():.4f}")
    if rank == 0 and arguments.save:
        torch.save(model.state_dict(), arguments.save)
    if processes > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
