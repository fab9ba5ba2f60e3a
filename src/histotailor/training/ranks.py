"""The processes that torchrun starts, one for each GPU. A process on its own is one rank of one."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


@cache
def _long_wait_group() -> Any:
    """NCCL's group gives up after ten minutes."""
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join(cls, on_gpu: bool) -> Self:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if on_gpu else "gloo")
            atexit.register(distributed.destroy_process_group)
            _long_wait_group()  # made now, since every rank must be there
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: T) -> T:
        """The main rank's value. The others wait for it however long that rank works alone."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, group=_long_wait_group())
        return values[0]

    def mean(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        stacked = torch.stack([value.detach().float() for value in values.values()])
        if self.world_size > 1:
            distributed.all_reduce(stacked)
        return dict(zip(values, stacked / self.world_size, strict=True))

    def data_parallel(self, module: nn.Module, on_gpu: bool) -> nn.Module:
        """The module, with its gradients averaged over the ranks."""
        if self.world_size == 1:
            return module
        if on_gpu:  # torch has this on GPUs only. On CPUs each rank normalises its own share of the batch.
            from timm.layers import convert_sync_batchnorm

            convert_sync_batchnorm(module)
        return DistributedDataParallel(module, find_unused_parameters=True)

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Gives every rank the main rank's running statistics."""
        for buffer in module.buffers() if self.world_size > 1 else ():
            distributed.broadcast(buffer, 0)
