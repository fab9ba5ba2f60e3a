import re
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from histotailor import terminal
from histotailor.features import table
from histotailor.features.embedding import Extractor, embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.problems import InputError
from histotailor.tiles.view import View
from histotailor.training import hardware
from histotailor.training.hardware import Hardware

CPU, VIEW = Hardware("cpu"), View("he", 224)
CORNER = Extractor("corner", VIEW, lambda images: images[:, 0, 0, :2].astype(float))


def places(corners, reads=None, source="slide", mpp=0.5):
    """Each tile's one pixel says where it lies."""
    corners = np.reshape(corners, (-1, 2))

    def read(number, view):
        if reads is not None:
            reads[*corners[number], view] += 1
        return np.array([[[*corners[number], 0]]])

    return PlacesToEmbed.on_slide(source, mpp, 256, corners, lambda: nullcontext(read))


coordinate = st.sampled_from([-(2**31), -1, 0, 1, 2, 2**31 - 1])


@given(st.lists(st.lists(st.tuples(coordinate, coordinate), min_size=1), min_size=1, max_size=4))
def test_any_places_in_any_order_get_their_own_features_and_are_read_once(requests):
    with tempfile.TemporaryDirectory() as folder:
        reads = Counter()
        for corners in requests:
            store, wanted = FeatureStore(Path(folder)), places(corners, reads)
            embed([CORNER, CORNER._replace(key="twin")], [wanted], store, CPU)
            np.testing.assert_array_equal(store.table("twin", wanted).read(wanted.ids), np.float32(corners))
        assert set(reads.values()) == {1}


def test_another_slide_or_pixel_size_is_never_served_from_the_store(tmp_path):
    others = [places([0, 0]), places([0, 0], source="other"), places([0, 0], mpp=0.25), places([0, 0])]
    assert [embed([CORNER], [each], FeatureStore(tmp_path), CPU) for each in others] == [1, 1, 1, 0]


def test_an_interruption_loses_no_finished_batch(tmp_path):
    wanted, seen = places(np.arange(200).reshape(-1, 2)), []

    def interrupted(images):
        if len(seen) == 3:
            raise KeyboardInterrupt
        seen.append(len(images))
        return CORNER.extract(images)

    with pytest.raises(KeyboardInterrupt):
        embed([CORNER._replace(extract=interrupted)], [wanted], FeatureStore(tmp_path), CPU)
    assert 0 < embed([CORNER], [wanted], FeatureStore(tmp_path), CPU) == 100 - sum(seen) < 100


def test_a_pipe_is_told_the_tiles_done_and_the_time_left(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(terminal, "FIRST_LINE_SECONDS", 0)
    embed([CORNER], [places(np.arange(200).reshape(-1, 2))], FeatureStore(tmp_path), CPU, "a.svs")
    assert re.match(r"a.svs: 8 of 100 tiles, about \d+ s left\n", capsys.readouterr().out)


def test_features_are_mapped_and_not_copied_and_a_later_format_is_refused(tmp_path, monkeypatch):
    table.write_features(tmp_path / "a", np.arange(1000, dtype=np.uint64), np.ones((1000, 100)))
    before = pa.total_allocated_bytes()
    vectors = table.read_features(tmp_path / "a")[1]
    assert vectors.sum() == 1e5 and not vectors.flags.owndata and pa.total_allocated_bytes() == before
    monkeypatch.setattr(table, "VERSION", 0)
    with pytest.raises(InputError, match=r"format 1.*Upgrade"):
        table.read_features(tmp_path / "a")


def test_features_of_two_precisions_are_stored_apart(tmp_path, monkeypatch):
    encoder = Encoder(
        EncoderSettings(name="strided", mixed_precision=True, arguments={"channels": [8]})
    ).eval()
    encoder.save(tmp_path)
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    store, wanted, found = FeatureStore(tmp_path), PlacesToEmbed.by_content(["00"], lambda *_: image), []
    for has_bfloat16 in (True, False):
        monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda answer=has_bfloat16: answer)
        frozen = FrozenEncoder(encoder.settings, tmp_path / "model.safetensors", VIEW, Hardware("cpu"))
        assert embed(frozen.extractors(), [wanted], store, frozen.hardware) == 1
        found.append(frozen.read(store, wanted))
    exact = encoder(torch.from_numpy(image).permute(2, 0, 1)[None] / 255).detach()
    np.testing.assert_allclose(found[1], exact, atol=1e-6)
    assert np.abs(found[0] - found[1]).max() > 1e-5
