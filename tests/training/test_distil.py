"""The tasks that learn from a teacher: a fixed one, or their own moving average."""

import numpy as np
import pytest
import torch
from helpers import CONTEXT, tiny_transformer
from safetensors.torch import save_file

from histotailor.features.frozen import FrozenEncoder
from histotailor.features.teacher_passes import TeacherTargets, crop_extractor
from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.pretext.base import TARGETS
from histotailor.pretext.dino import DINO
from histotailor.pretext.distil import Distil
from histotailor.problems import InputError
from histotailor.stain.vahadane import REFERENCE
from histotailor.tiles.view import View
from histotailor.training.augment import cropped
from histotailor.training.hardware import Hardware
from histotailor.training.task import Batch

VIT = EncoderSettings(
    name="vit_tiny_patch16_224",
    arguments={"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2},
    pooling="class+mean",
)
TOP_RIGHT_QUARTER = torch.tensor([[0.5, 0, 0.5], [0, 0.5, -0.5]])
DEVICES = [
    "cpu",
    "meta",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


def batch_of(count, device="cpu"):
    images = torch.randint(256, (count, 1, 3, 32, 32), dtype=torch.uint8, generator=torch.manual_seed(0))
    return Batch(
        *(part.to(device) for part in (images, REFERENCE.expand(count, 1, 3, 2), torch.arange(count)))
    )


def student(folder, batch, encoder=CONTEXT.encoder):
    """Its teacher's tokens are the pixels of the crop."""
    count = len(batch.images)
    tokens = batch.images[None, :, 0, :, :16, 16:] / 255
    targets = {"crops": TOP_RIGHT_QUARTER.repeat(1, count, 1, 1), "features": torch.rand(1, count, 5)}
    save_file(targets | {"tokens": tokens.contiguous()}, folder / TARGETS)
    size = {"size_px": 32 if encoder.pooling else 16}
    return Distil(
        CONTEXT._replace(encoder=encoder.model_copy(update=size), teacher_targets=folder), augment={}
    )


def test_the_students_image_and_the_teachers_tokens_lie_the_same_way(tmp_path):
    images, _, tokens = student(tmp_path, batch := batch_of(32)).lesson(batch)
    torch.testing.assert_close(images, tokens)
    assert not torch.equal(tokens, batch.images[:, 0, :, :16, 16:] / 255)


@pytest.mark.parametrize("encoder", [CONTEXT.encoder, VIT])
@pytest.mark.parametrize("device", DEVICES)
def test_distillation_reaches_every_weight_of_the_student(tmp_path, encoder, device):
    task = student(tmp_path, batch_of(4), encoder).to(device)
    task(batch_of(4, device))["loss"].backward()
    assert all(weight.grad.device.type == device for weight in task.encoder.parameters())


def test_a_teachers_stored_pass_is_of_the_crop_that_it_names(tmp_path):
    (encoder := Encoder(VIT).eval()).save(tmp_path)
    teacher = FrozenEncoder(encoder.settings, tmp_path / "model.safetensors", View("he", 32), Hardware("cpu"))
    images = batch_of(8).images[:, 0]
    vectors = crop_extractor(teacher, 1).extract(images.permute(0, 2, 3, 1).numpy())
    crops, features, tokens = TeacherTargets.of_stored(vectors, encoder.features)
    expected = encoder(cropped(images / 255, torch.tensor(crops, dtype=torch.float32), 32))
    np.testing.assert_allclose(features, expected.detach(), atol=1e-5)
    assert tokens.shape == (8, 32, 4, 4) and len(np.unique(crops, axis=0)) == 8


@torch.no_grad()
def test_the_token_map_of_a_tile_in_parts_puts_each_parts_tokens_where_it_lies():
    encoder = Encoder(VIT.model_copy(update={"size_px": 32, "mpp": 1, "variants": 2})).eval()
    features, tokens = encoder.with_token_map(images := torch.rand(2, 3, 64, 64))
    torch.testing.assert_close(features, encoder(images))
    corner = encoder.network.forward_features((images[..., 32:, :32] - 0.5) / 0.5)[:, 1:]
    torch.testing.assert_close(tokens[..., 4:, :4].flatten(2).mT, corner)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_dino_trains_its_head_first_and_then_only_the_last_blocks(tmp_path, library):
    tiny_transformer(tmp_path, layers=3)
    other = EncoderSettings(library="transformers", checkpoint=str(tmp_path), size_px=28)
    task = DINO(CONTEXT._replace(encoder=VIT if library == "timm" else other), blocks=2, prototypes=8)
    moved = []
    for done in (0.1, 0.2):
        task.stepped(done)
        task(batch_of(4))["loss"].backward()
        named = task.encoder.named_parameters()
        moved.append([name for name, weight in named if weight.grad is not None and weight.grad.any()])
    assert not moved[0] and task.head.prototypes.grad.any()
    assert {next(filter(str.isdigit, name.split("."))) for name in moved[1]} == {"1", "2"}


@pytest.mark.parametrize("device", DEVICES)
def test_dino_runs_on_each_device(device):
    task = DINO(CONTEXT._replace(encoder=VIT), prototypes=8).to(device)
    task(batch_of(4, device))["loss"].backward()
    task.stepped(0.5)
    assert task.head.prototypes.grad.device.type == device


def test_dinos_validation_loss_is_lightlys_and_leaves_the_centre():
    task = DINO(CONTEXT._replace(encoder=VIT), prototypes=8)
    task(batch_of(4))
    centre, validated = task.eval().dino_loss.center.clone(), task(batch_of(4))["loss"]
    assert torch.equal(task.dino_loss.center, centre) and centre.any()
    task.training = True  # and its layers stay as in validation
    torch.testing.assert_close(task(batch_of(4))["loss"], validated)


def test_dinos_average_follows_the_network():
    task = DINO(CONTEXT._replace(encoder=VIT), momentum=0.75)
    before = task.head.prototypes.detach().clone()
    task.head.prototypes.data += 1
    task.stepped(0.5)
    torch.testing.assert_close(task.average[1].prototypes, before + 0.25)


def test_dino_refuses_a_convolutional_network():
    with pytest.raises(InputError, match="is no vision transformer"):
        DINO(CONTEXT)
