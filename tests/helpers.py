import os
import shutil
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from histotailor.cli import app
from histotailor.models.settings import EncoderSettings
from histotailor.pretext.base import Context
from histotailor.slides import Slide, regions
from histotailor.slides.settings import RegionSettings, TileSettings
from histotailor.slides.tissue import Tissue
from histotailor.stain.settings import StainSettings
from histotailor.stain.vahadane import REFERENCE
from histotailor.study import paths
from histotailor.study.presets import write_preset
from histotailor.study.study import Study
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles

REPOSITORY = Path(__file__).parent.parent
TINY = EncoderSettings(name="resnet10t", arguments={"channels": [8, 8, 16, 16], "stem_width": 8})
CONTEXT = Context(TINY, StainSettings(), 32, 2, [32, 64, 128, 256])
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
RANKS_ENVIRONMENT = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests"), "GLOO_SOCKET_IFNAME": "lo"}
SMALL = [
    f"encoder={TINY.model_dump_json()}",
    "tile={size_um: 128, size_px: 32}",
    "pretrain={epochs: 1, samples: 64}",
    "finetune={epochs: 1, samples: 64}",
    "split={test: 0.3, folds: 2}",
    "ensemble.members=null",
    "~methods.contained",
    "~methods.stain",
]


def error(a, b):
    return np.abs(a.astype(float) - b).mean()


def region_tiles(slides, folder, size_px=32, cells=2):
    """The slides' regions, with each slide as a patient and Ruifrok's stains."""
    tile, settings = TileSettings(size_um=128, size_px=size_px), RegionSettings(cells=cells)
    files = [folder / f"{path.stem}.arrow" for path in slides]
    for path, file in zip(slides, files, strict=True):
        with Slide(path) as slide:
            tissue = Tissue.find(slide)
            corners = regions.choose(tissue, slide.square_px(128 * cells), settings, np.random.default_rng(0))
            rows = [
                row for at in corners for row in regions.of_slide(slide, at, tissue.glass, tile, settings)
            ]
        shard.write_tiles(file, [{**row, "source": path.stem} for row in rows], shard.UNLABELLED)
    tiles = Tiles.open(files)
    stains = dict(zip(shard.STAIN_COLUMNS, REFERENCE.flatten().tolist(), strict=True))
    return tiles.with_rows(tiles.index.assign(patient=tiles.index.source, **stains))


def make_study(folder, *overrides):
    """A study folder with the demo preset, shrunk to seconds."""
    folder.mkdir(exist_ok=True)
    shutil.copytree(REPOSITORY / "pipelines", folder / "pipelines", dirs_exist_ok=True)
    (folder / "params.yaml").write_text("{}")
    (folder / "local.yaml").write_text("workers: 1\ndevice: cpu\nwandb: {mode: disabled}\n")
    write_preset("demo", [*SMALL, *overrides], folder)
    return folder


OUTPUTS = {
    "tile": "tiles",
    "stain": "stains",
    "label": "labelled",
    "evaluate": "results",
    "predict": "maps",
    "embed": "features",
}


def run(*stages):
    """Runs stages in the current folder and process, and clears their outputs first as DVC does."""
    study = Study.open()
    methods = [*study.params.methods]
    keys = {
        "tile": paths.SETS,
        "stain": paths.SETS,
        "pretrain": methods,
        "embed": methods,
        "finetune": ["colour", *methods],
    }
    for stage in stages or [name for name in paths.STAGES if name != "report"]:
        if stage != "scan":
            shutil.rmtree(paths.DATA / OUTPUTS.get(stage, stage), ignore_errors=True)
        for arguments in [[key] for key in keys[stage]] if stage in keys else [[]]:
            import_module(f"histotailor.stages.{stage}").run(study, *arguments)


def run_to_the_report(folder):
    with chdir(folder):
        run()
        run("report")
    return folder


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def tiny_transformer(folder, seed=0, layers=1):
    """A DINOv2 with random weights, saved as transformers saves a model."""
    import torch
    from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=layers, num_attention_heads=2, patch_size=7, image_size=28
    )
    model = Dinov2Model(config).eval()
    model.save_pretrained(folder)
    BitImageProcessorPil(image_mean=[0.7, 0.6, 0.7], image_std=[0.2, 0.3, 0.2]).save_pretrained(folder)
    return model
