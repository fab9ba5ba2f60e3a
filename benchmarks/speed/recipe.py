"""The paper's recipe, written plainly: OpenSlide, PNG files, PIL transforms in loader workers, float32."""

import os
import time
from itertools import islice, product
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

CORES = len(os.sched_getaffinity(0))


def tile(paths: list[str], out: str) -> tuple:
    Path(out).mkdir(exist_ok=True)
    with Pool(CORES) as pool:
        colours = [colour for own in pool.starmap(_tile, product(paths, [Path(out)])) for colour in own]
    return len(colours), 0, np.mean(colours, 0).tolist()


def _tile(path: str, out: Path) -> list[np.ndarray]:
    slide, colours = openslide.OpenSlide(path), []
    side = round(512 / float(slide.properties["openslide.mpp-x"]))
    # The coarsest level that has a tile at 512 px or more.
    level = max(n for n, step in enumerate(slide.level_downsamples) if side / step > 480)
    size = round(side / slide.level_downsamples[level])
    for y, x in product(*(range(0, length - 4 * side + 1, 4 * side) for length in slide.dimensions[::-1])):
        view = Image.new("RGB", (896, 896))
        for cell, (row, column) in enumerate(product(range(4), repeat=2)):
            image = slide.read_region((x + column * side, y + row * side), level, (size, size))
            image = image.convert("RGB").resize((224, 224))
            image.save(out / f"{Path(path).stem}-{x}-{y}.{cell}.png")
            view.paste(image, (column * 224, row * 224))
            colours.append(np.asarray(image)[::9, ::9].mean((0, 1)))
        view.resize((224, 224)).save(out / f"{Path(path).stem}-{x}-{y}.view.png")
    return colours


def _loader(folder: str, pairs: bool, samples: int, workers: int, pinned: bool = False) -> object:
    import torch
    from torchvision import transforms

    files = sorted(Path(folder).glob("*[0-9].png"))
    steps = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    steps += (
        [transforms.RandomRotation(45), transforms.ColorJitter(0.5)]
        if pairs
        else [transforms.RandomRotation(30)]
    )
    change = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)])

    class Samples(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return samples

        def __getitem__(self, number: int) -> tuple:
            file = files[number * 7919 % len(files)]
            own = [file, file.with_suffix("").with_suffix(".view.png")][: 1 + pairs]
            return torch.cat([change(Image.open(path).convert("RGB")) for path in own]), number % 4

    return torch.utils.data.DataLoader(Samples(), 32 if pairs else 16, num_workers=workers, pin_memory=pinned)


def embed(path: str, tiles_across: int, mixed: bool) -> tuple:
    """The plain loop: tiles of 256 µm through DINOv2-small at 224 px, as CLAM or TRIDENT would run it."""
    import torch
    from transformers import AutoModel

    slide, network = openslide.OpenSlide(path), AutoModel.from_pretrained("facebook/dinov2-small").eval()
    side = round(256 / float(slide.properties["openslide.mpp-x"]))
    corners = list(product(range(0, tiles_across * side, side), repeat=2))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    features = []
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, mixed):
        for start in range(0, len(corners), 16):
            tiles = [slide.read_region(corner, 0, (side, side)) for corner in corners[start : start + 16]]
            images = np.stack([tile.convert("RGB").resize((224, 224)) for tile in tiles])
            features.append(
                network((torch.from_numpy(images).permute(0, 3, 1, 2) / 255 - mean) / std).pooler_output
            )
    return sum(map(len, features)), 0


def batches(folder: str, samples: int) -> tuple:
    import torch

    torch.set_num_threads(1)
    loader, start = _loader(folder, True, samples, 0), time.perf_counter()
    return sum(len(targets) for _, targets in loader), time.perf_counter() - start


def train(folder: str, pairs: bool, samples: int, device: str, tuned: bool = False, fits: int = 1) -> tuple:
    """`tuned` adds mixed precision, and a loader worker for each core. Two steps warm up, untimed."""
    import torch
    from torchvision.models import resnet18

    def fit(count: int, steps: int | None = None) -> None:
        network = resnet18(num_classes=4)
        network.conv1 = torch.nn.Conv2d(3 + 3 * pairs, 64, 7, 2, 3, bias=False)
        network.fc = torch.nn.Sequential(torch.nn.Dropout(0.2), network.fc)
        optimizer = torch.optim.Adam(network.to(device).parameters(), 1e-4, weight_decay=1e-4)
        for images, targets in islice(
            _loader(folder, pairs, count, CORES if tuned else 2, device == "cuda"), steps
        ):
            with torch.autocast(device, torch.bfloat16, tuned):
                loss = torch.nn.functional.cross_entropy(network(images.to(device)), targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    fit(32, 2)
    start = time.perf_counter()
    for _ in range(fits):
        fit(samples)
    return fits * samples, time.perf_counter() - start
