"""DistributedDataParallel as two real processes, over gloo on the loopback interface."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

import conv_explorer as ce
from tests.autograd.examples import assert_same
from tests.support import run_python

MASK = torch.tensor([1.0, 0.0, 1.0], dtype=torch.float64)


def train(model, batch):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        model(batch).sin().mean().backward()
        optimiser.step()


def worker(rank, meeting_place):
    dist.init_process_group("gloo", meeting_place, timedelta(minutes=5), world_size=2, rank=rank)
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.Tanh(), nn.ConvTranspose2d(4, 2, 3, 2)).double()
    batch = torch.randn(4, 2, 7, 6, dtype=torch.float64)
    masked = ce.Rules(grad_weight=lambda call, g: call.grad_weight(g) * MASK)
    model = ce.convert(copy.deepcopy(reference), rules=lambda name, layer: masked if name == "0" else None)
    intercepted = copy.deepcopy(reference)
    ce.intercept(intercepted, rules=masked, include="0")
    reference[0].weight.register_hook(lambda gradient: gradient * MASK)

    train(reference, batch)
    for each in (model, intercepted):
        train(nn.parallel.DistributedDataParallel(each), batch.chunk(2)[rank])
        assert_same(each.state_dict(), reference.state_dict())
    dist.destroy_process_group()
    print("rank", rank, "agrees")


def test_two_processes_with_half_a_batch_each_train_as_torch_does_on_the_whole(tmp_path):
    def run(rank):
        code = f"from {__name__} import worker; worker({rank}, {'file://' + str(tmp_path / 'store')!r})"
        return run_python(code, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo").stdout

    with ThreadPoolExecutor(2) as pool:
        for rank, printed in enumerate(pool.map(run, (0, 1))):
            assert f"rank {rank} agrees" in printed
