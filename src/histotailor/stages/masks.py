"""Finds each slide's tissue mask, overview and grid, once."""

import pandas as pd

from histotailor.process import in_processes
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.sources import mask_store, open_slide, source_files
from histotailor.study.study import Study
from histotailor.terminal import console, track


def run(study: Study) -> None:
    slides = list(pd.read_parquet(paths.SLIDES).itertuples())[study.part or slice(None)]
    masks = mask_store(study)
    keys = [(slide.source, slide.mpp, slide.mask) for slide in slides]
    if missing := [number for number, key in enumerate(keys) if not masks.find_file(*key)]:
        files = source_files(study)

        def find(number: int) -> None:
            with open_slide(files, slide := slides[number]) as pair:
                masks.file(pair.he, slide.source, slide.mask)

        finished = in_processes(find, missing, min(study.workers, len(missing)))
        list(track(finished, "Finding tissue", len(missing), "slides"))
    if study.part:
        return
    if not slides:
        paths.write_placeholder(paths.MASKS, "The cohort has no slides.")
        return
    for key in keys:
        if (file := masks.find_file(*key)) and file.parent != paths.MASKS:
            link(file, paths.MASKS / masks.name(*key))
    console.print(f"Found the tissue of {len(missing)} of {len(slides)} slides.")
