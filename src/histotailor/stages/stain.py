"""Finds each tile's two stain vectors."""

from histotailor.study import paths
from histotailor.study.stains import separate_shards, stored_stains
from histotailor.study.study import Study
from histotailor.terminal import console


def run(study: Study, name: str) -> None:
    files = paths.shards(paths.TILES / name)
    if study.part:
        console.print(f"Stains of {sum(size for _, size in stored_stains(study, files[study.part]))} images.")
    elif total := separate_shards(study, files, paths.STAINS / name):
        console.print(f"Stains of {total} images in {paths.STAINS / name}.")
