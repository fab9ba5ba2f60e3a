"""What the machine offers. This imports no torch, so a command that finds its work stored starts quickly."""

import platform
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from histotailor.training.device import Device

GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, WSL's and AMD's


@cache
def cpu_has_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    return platform.system() == "Linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def usable_cores() -> int:
    """Within a container's limit."""
    from joblib import cpu_count

    return cpu_count()


@dataclass(frozen=True)
class Hardware:
    """The device that the user asked for, which is set up when it is first used."""

    name: str = "auto"
    workers: int = 1

    @cached_property
    def device(self) -> "Device":
        from histotailor.training.device import Device

        return Device.choose(self.name, self.workers)

    @property
    def is_cpu(self) -> bool:
        if self.name != "auto":
            return self.name == "cpu"
        return not (any(Path(file).exists() for file in GPU_DRIVER_FILES) and self.device.is_gpu)

    @property
    def mixed_precision(self) -> str:
        """The type that autocast uses here: bfloat16, float16 or float32."""
        if self.is_cpu:
            return "bfloat16" if cpu_has_bfloat16() else "float32"
        return str(self.device.precision).removeprefix("torch.")
