import os

import numpy as np
import pyarrow as pa
import pytest

from histotailor.models.card import ModelCard
from histotailor.problems import InputError
from histotailor.store import Store, link
from histotailor.tiles import shard


def test_an_entry_is_built_once_and_whole_or_not_at_all(tmp_path):
    store, built = Store(tmp_path, "code"), []

    def broken(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.resumable("key", broken)
    assert not list(tmp_path.iterdir())
    assert store.resumable("key", built.append) == store.resumable("key", built.append)
    assert len(built) == 1
    assert Store(tmp_path, "other code").entry("key") != store.entry("key") != store.entry("other key")


def test_files_are_copied_where_they_cannot_be_linked(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError

    (tmp_path / "a").write_text("content")
    link(tmp_path / "a", tmp_path / "linked")
    monkeypatch.setattr(os, "link", unsupported)
    link(tmp_path / "a", tmp_path / "copied")
    assert (tmp_path / "linked").samefile(tmp_path / "a")
    assert (tmp_path / "copied").read_text() == "content"


def test_lossless_tiles_are_lossless():
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert (shard.decode(shard.encode(image, lossless=True)) == image).all()


def test_formats_from_a_later_release_are_refused(tmp_path):
    table = pa.table({"x": [1]}).replace_schema_metadata({shard.VERSION_KEY: "99"})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    (tmp_path / "card.json").write_text('{"format": 99}')
    for read, path in ((shard.read, tmp_path / "a.arrow"), (ModelCard.load, tmp_path)):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            read(path)
