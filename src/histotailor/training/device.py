"""Where tensors live, and the fastest settings that the hardware has."""

import os
from dataclasses import dataclass, field
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from histotailor.problems import refusal
from histotailor.training import hardware
from histotailor.training.ranks import Ranks

M = TypeVar("M", bound=nn.Module)


def full_precision(like: Tensor) -> torch.autocast:
    """Switches autocast off on that tensor's device."""
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    precision: torch.dtype
    workers: int
    ranks: Ranks = field(default_factory=Ranks)

    @classmethod
    def choose(cls, name: str = "auto", workers: int = 1) -> Self:
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "cpu"
        # Under torchrun, each rank has its own GPU and its share of the cores.
        workers = max(1, workers // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        torch.set_num_threads(workers)
        if device.type != "cuda":
            precision = torch.bfloat16 if name == "cpu" and hardware.cpu_has_bfloat16() else torch.float32
            return cls(device, precision, workers, Ranks.join(False))
        if device.index >= torch.cuda.device_count():
            fix = "Check the NVIDIA driver and that torch is a CUDA build, or ask for no GPU."
            raise refusal(f"device '{name}'", "was asked for, and torch finds no GPU that it can use", fix)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(device, torch.bfloat16 if native else torch.float16, workers, Ranks.join(True))

    def place(self, module: M) -> M:
        return module.to(self.torch_device).to(memory_format=torch.channels_last)

    def send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.torch_device, non_blocking=True)
            if self.is_gpu
            else tensor.to(self.torch_device)
        )

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            "cuda" if self.is_gpu else "cpu", self.precision, self.precision != torch.float32
        )

    @property
    def is_gpu(self) -> bool:
        return self.torch_device.type == "cuda"

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.manual_seed(seed)
