"""The peers, with the fastest of their documented settings. This runs in their environment."""

import io
import json
import logging
import os
import tarfile
import time
from pathlib import Path

import numpy as np
from reading import by_tile, timed

CORES = len(os.sched_getaffinity(0))
MPP = 512 / 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def hs2p(paths: list[str], out: str, backend: str) -> tuple:
    from hs2p import SegmentationConfig, SlideSpec, TilingConfig, tile_slides
    from PIL import Image

    tile_slides(
        [SlideSpec(sample_id=Path(path).stem, image_path=Path(path)) for path in paths],
        tiling=TilingConfig(
            requested_spacing_um=MPP,
            requested_tile_size_px=224,
            tolerance=0.05,
            overlap=0,
            backend=backend,
            mask_backend=backend,
        ),
        segmentation=SegmentationConfig(method="hsv", downsample=64),
        output_dir=Path(out),
        num_workers=CORES,
        save_tiles=True,
    )
    count, colours = 0, []
    for file in Path(out).rglob("*.tar"):
        with tarfile.open(file) as archive:
            count += len(members := archive.getmembers())
            for member in members[:: max(1, len(members) // 12)]:
                image = Image.open(io.BytesIO(archive.extractfile(member).read()))
                colours.append(np.asarray(image)[::9, ::9].mean((0, 1)))
    return count, 0, np.mean(colours, 0).tolist()


def read_tiatoolbox(path: str, side: int, regions: int) -> tuple:
    import cv2
    from tiatoolbox.wsicore.wsireader import WSIReader

    cv2.setNumThreads(1)
    slide = WSIReader.open(path)
    return timed(lambda x, y: slide.read_rect((x, y), (896, 896), MPP, "mpp"), side, regions)


def read_libvips(path: str, side: int, regions: int) -> tuple:
    os.environ["VIPS_CONCURRENCY"] = "1"
    import pyvips

    level = pyvips.Image.tiffload(path, page=1)  # a quarter as wide, so a region is `side` pixels there
    return timed(
        lambda x, y: level.crop(x // 4, y // 4, side, side).resize(896 / side).numpy(), side, regions
    )


def wsinfer(folder: str, network: str, out: str) -> tuple:
    import pandas as pd
    import wsinfer_zoo.client
    import zarr.storage

    # Its command asks a hub for a list of models, which a local model has no use for.
    wsinfer_zoo.client.load_registry = lambda: wsinfer_zoo.client.ModelRegistry({})
    # It patches a class that zarr 3 has dropped, and that its OpenSlide backend does not use.
    zarr.storage.KVStore = type("KVStore", (), {})
    from wsinfer.cli.cli import cli

    steps = [{"name": "Resize", "arguments": {"size": 224}}, {"name": "ToTensor"}]
    steps.append({"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}})
    config = {"spec_version": "1.0", "architecture": "resnet18", "num_classes": 2, "class_names": ["a", "b"]}
    config |= {"patch_size_pixels": 224, "spacing_um_px": MPP, "transform": steps}
    (file := Path(network).with_suffix(".json")).write_text(json.dumps(config))
    options = [
        "-i",
        folder,
        "-o",
        out,
        "--config",
        file,
        "--model-path",
        network,
        "--num-workers",
        CORES,
        "--speedup",
    ]
    cli(["--backend", "openslide", "run", *map(str, options)], standalone_mode=False)
    tiles = {}
    for file in Path(out).glob("model-outputs-csv/*.csv"):
        table = pd.read_csv(file)
        tiles |= by_tile(file.stem, table[["minx", "miny"]] / table.width[0], table.prob_a)
    return len(tiles), 0, tiles


def tiatoolbox(folder: str, network: str, out: str) -> tuple:
    import torch
    import zarr
    from tiatoolbox.models.architecture.vanilla import CNNModel
    from tiatoolbox.models.engine.patch_predictor import PatchPredictor

    logging.disable(logging.WARNING)
    model, saved = CNNModel("resnet18", 2), torch.jit.load(network).state_dict()
    model.load_state_dict(dict(zip(model.state_dict(), saved.values(), strict=True)))
    model.preproc_func = lambda image: ((image / 255 - MEAN) / STD).astype(np.float32)
    found = PatchPredictor(model, batch_size=32, num_workers=CORES, verbose=False).run(
        sorted(Path(folder).iterdir()),
        patch_mode=False,
        patch_input_shape=(224, 224),
        stride_shape=(224, 224),
        input_resolutions=[{"units": "mpp", "resolution": MPP}],
        save_dir=Path(out),
        output_type="zarr",
        return_probabilities=True,
        auto_get_mask=False,  # these slides are all tissue
    )
    tiles = {}
    for slide, file in found.items():
        saved = zarr.open(file, mode="r")
        tiles |= by_tile(Path(slide).stem, saved["coordinates"][:, :2] / 224, saved["probabilities"][:, 0])
    return len(tiles), 0, tiles


def stains(file: str) -> tuple:
    """TIAToolbox's Vahadane, from pixels to vectors and concentrations."""
    from threadpoolctl import threadpool_limits
    from tiatoolbox.tools.stainextract import VahadaneExtractor
    from tiatoolbox.tools.stainnorm import StainNormalizer

    threadpool_limits(1)
    tiles, extractor = np.load(file), VahadaneExtractor()
    extractor.get_stain_matrix(tiles[0])
    start = time.perf_counter()
    found = [extractor.get_stain_matrix(tile) for tile in tiles]
    for tile, vectors in zip(tiles, found, strict=True):
        StainNormalizer.get_concentrations(tile, vectors)
    return len(tiles), time.perf_counter() - start, [vectors.T.tolist() for vectors in found]
