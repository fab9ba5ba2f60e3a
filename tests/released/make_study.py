"""Writes study-0.2.0.tar.xz: a small finished study of synthetic slides, made by that release's own code.

PYTHONPATH=CHECKOUT_OF_0.2.0/src python tests/released/make_study.py
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import BitImageProcessorPil, Dinov2Config, Dinov2Model

from histotailor import Model, Slide

ENCODER = "name: vit, library: transformers, checkpoint: vit, size_px: 28, pooling: class+mean+spread"
OVERRIDES = [
    "phantom={patients: 5, size_um: 600}",
    "encoder={name: resnet10t, arguments: {channels: [4, 4, 4, 4], stem_width: 4}}",
    "tile={size_um: 128, size_px: 32}",
    "patches={per_slide: 8, lossless: true}",
    *(
        "pretrain={epochs: 1, samples: 64}",
        "finetune={epochs: 1, samples: 64}",
        "split={test: 0.3, folds: 2}",
    ),
    *("~methods.contained", "~methods.stain", "~methods.scratch", "ensemble.members=null"),
    f"methods.vit={{encoder: {{{ENCODER}, variants: 4}}, protocols: [linear]}}",
]
LEFT_OUT = {".git", "tmp", "wandb", "local.yaml", "figures", "report.html", "runs"}
ARCHIVE = Path(__file__).absolute().with_name("study-0.2.0.tar.xz")


def without_this_machine(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name in LEFT_OUT else member


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "histotailor", "init", folder, *OVERRIDES], check=True)
    os.chdir(folder)
    Path("local.yaml").write_text("workers: 1\nwandb: {mode: disabled}\n")
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=7, image_size=28
    )
    Dinov2Model(config).save_pretrained("vit")
    BitImageProcessorPil(image_mean=[0.7, 0.6, 0.7], image_std=[0.2, 0.3, 0.2]).save_pretrained("vit")
    subprocess.run(["dvc", "repro", "evaluate"], check=True)

    with Slide("data/phantom/slides/synthetic-000.tif") as slide:
        pixels = {
            size: np.stack([slide.read(at, 200, 128, size) for at in range(60, 360, 50)]).transpose(
                0, 3, 1, 2
            )
            for size in (28, 32)
        }
    tiles = {size: torch.from_numpy(images) for size, images in pixels.items()}
    found = {model.name: Model(model)(tiles).numpy() for model in Path("data/models").iterdir()}
    np.savez("probabilities.npz", **found)
    np.savez("pixels.npz", **{str(size): images for size, images in pixels.items()})
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", "study", filter=without_this_machine)
