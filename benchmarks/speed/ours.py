"""histotailor's kernels, called as its stages call them."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from reading import timed

from histotailor.process import tune
from histotailor.slides import Slide
from histotailor.tiles.tiles import Tiles

tune()


def read(path: str, side: int, regions: int) -> tuple:
    with Slide(path) as slide:
        return timed(lambda x, y: slide.read(x, y, 2048, 896), side, regions)


def decode(path: str, side: int, regions: int) -> tuple:
    """Only the JPEG tiles under each region, from memory, at the smallest size that serves."""
    import simplejpeg
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[1]
        raw = [
            data
            for data, _ in tiff.filehandle.read_segments(page.dataoffsets, page.databytecounts, sort=False)
        ]
    size, across = 256 // (side // 896), page.imagewidth // 256

    def region(x: int, y: int) -> None:
        for row, column in np.ndindex(side // 256, side // 256):
            data = raw[(y // 1024 + row) * across + x // 1024 + column]
            simplejpeg.decode_jpeg(data, min_width=size, min_height=size)

    return timed(region, side, regions)


def stains(file: str, where: str, copies: int) -> tuple:
    """From pixels to vectors and concentrations."""
    import torch

    from histotailor.stain import separate
    from histotailor.training.device import Device

    device = Device.choose(where)
    tiles = device.send(np.load(file)).permute(0, 3, 1, 2).repeat(copies, 1, 1, 1)
    separate(tiles).stains.cpu()
    start = time.perf_counter()
    with torch.no_grad():
        found = separate(tiles).stains.cpu()
    return len(tiles), time.perf_counter() - start, found[: len(tiles) // copies].tolist()


def _paper(study: str) -> tuple:
    """A study's tiles, and the paper's `contained` task and recipes."""
    from histotailor.pretext.base import Context
    from histotailor.pretext.contained import Contained
    from histotailor.study.config import Params
    from histotailor.study.presets import preset

    params = Params.model_validate(preset("lung", Path(study)))
    tiles = Tiles.open(
        sorted(Path(study).glob("data/tiles/regions/shards/*")), Path(study, "data/stains/regions")
    )
    options = {key: value for key, value in params.methods["contained"].task.items() if key != "_target_"}
    task = Contained(Context(params.encoder, params.stain, 224, 4, []), **options)
    return (
        tiles.with_rows(tiles.index.assign(patient=tiles.index.source, target=tiles.index.cell % 4)),
        task,
        params,
    )


def batches(study: str, samples: int, augmented: bool) -> tuple:
    from histotailor.training.augment import augment
    from histotailor.training.batches import batches
    from histotailor.training.device import Device

    tiles, task, _ = _paper(study)
    plan, device = task.plan(tiles.index, np.random.default_rng(0)), Device.choose("cpu")
    plan = plan.take(np.random.default_rng(0).integers(len(plan.rows), size=samples))
    start = time.process_time()  # of all threads
    for batch in batches(tiles, plan, 32, device):
        if augmented:
            augment(
                batch.images.flatten(0, 1),
                batch.stains.flatten(0, 1),
                task.options.augment,
                task.context.stain,
            )
    return samples, time.process_time() - start


def train(study: str, pairs: bool, samples: int, where: str, mixed: bool = True, fits: int = 1) -> tuple:
    import torch

    from histotailor.models.classifier import Classifier
    from histotailor.models.encoder import Encoder
    from histotailor.protocols.supervised import Supervised
    from histotailor.training.device import Device
    from histotailor.training.loop import fit

    tiles, task, params = _paper(study)
    device = Device.choose(where, cpu_count())
    device = device if mixed else replace(device, precision=torch.float32)

    def one(count: int) -> None:
        fixed = {"epochs": 1, "samples": count, "patience": None, "schedule": "one_cycle"}
        if pairs:
            fit(task, tiles, None, params.pretrain.model_copy(update=fixed), 0, device)
        else:
            settings = params.finetune.model_copy(update=fixed)
            supervised = Supervised(Classifier(Encoder(params.encoder), 4), settings, params.stain)
            fit(supervised, tiles, None, settings, 0, device)

    one(32)
    start = time.perf_counter()
    for _ in range(fits):
        one(samples)
    return fits * samples, time.perf_counter() - start


def model(folder: str, study: str) -> tuple:
    """Saves one ResNet-18 as a model, and beside it as TorchScript. Its head tells slides apart."""
    import torch

    from histotailor.features.whitening import Whitening
    from histotailor.models.card import Member, ModelCard
    from histotailor.models.encoder import Encoder, save_weights
    from histotailor.models.heads import save_head
    from histotailor.models.settings import EncoderSettings
    from histotailor.protocols.linear import logistic_regression
    from histotailor.slides.appearance import APPEARANCE

    encoder = Encoder(EncoderSettings(name="resnet18.tv_in1k", pretrained=True))
    tiles = Tiles.open(sorted(Path(study).glob("data/tiles/regions/shards/*")))
    tiles = tiles.with_rows(tiles.index.query("cell >= 0").groupby("source").head(16))
    with torch.no_grad():
        features = encoder.eval()(torch.from_numpy(tiles.load(range(len(tiles)))) / 255).numpy()
    scaling = Whitening.standardising(features)
    head = logistic_regression(scaling.apply(features), pd.factorize(tiles.index.source)[0] % 2, 2, c=0.002)
    head = head._replace(weight=scaling.folded(head.weight))
    member = Member(method="one", weight=1, encoder=encoder.settings, size_px=224, test_views=1)
    facts = {"classes": ["a", "b"], "size_um": 512, "size_px": 224, "synthetic": False, "temperature": 1}
    facts |= {
        "protocol": "finetune",
        "budget": "32",
        "fold": 0,
        "validation": {},
        "provenance": {"method": "one"},
    }
    ModelCard(**facts, members=[member], familiar=dict.fromkeys(APPEARANCE, (0, 9))).save(Path(folder))
    weights_file, head_file = member.files(Path(folder))
    save_weights(encoder.network.state_dict(), weights_file)
    save_head(head, head_file)
    encoder.network.fc = torch.nn.Linear(512, 2)
    encoder.network.fc.load_state_dict({name: torch.tensor(part) for name, part in head._asdict().items()})
    torch.jit.trace(encoder.network.eval(), torch.zeros(1, 3, 224, 224)).save(f"{folder}.pt")
    return 1, 0


def feed(model: str, path: str, folder: str, checked: bool) -> tuple:
    """Fills a store for a slide, on one core, with random vectors in the place of the network's."""
    import shutil

    from histotailor import Model
    from histotailor.cohort.files import file_fingerprint
    from histotailor.features.embedding import embed
    from histotailor.inference.mapping import SlideMapper
    from histotailor.inference.slide_places import slide_places
    from histotailor.slides.masks import MaskStore
    from histotailor.training.hardware import Hardware

    shutil.rmtree(folder, ignore_errors=True)
    predictor = SlideMapper(Model(model), Path(folder), Hardware("cpu")).predictor
    vectors = np.random.default_rng(0).random((256, predictor.model.heads[0].weight.shape[1]), np.float32)
    (network,) = predictor.encoders[0].extractors()
    extractors = [network._replace(extract=lambda images: vectors[: len(images)]), predictor.appearance]
    with Slide(path) as slide:
        source = file_fingerprint(slide.path, is_slide=True)
        corners = MaskStore(Path(folder, "masks"), 256).mask(slide, source, b"").grid[["x", "y"]].to_numpy()
        start = time.process_time()
        places = slide_places(slide, source, 256, corners)
        count = embed(extractors[: 1 + checked], [places], predictor.store, predictor.hardware)
    return count, time.process_time() - start


def remap(model: str, path: str, folder: str) -> tuple:
    """From opening the model and the slide to the map's table. Imports are not timed."""
    from histotailor import Model, map_slide

    start = time.perf_counter()
    with Slide(path) as slide:
        tiles = map_slide(Model(model), slide, store=folder).tiles
    return len(tiles), time.perf_counter() - start


def evaluation(part: str) -> tuple:
    """Six methods in five folds, each with 100,000 test tiles and 25,000 to validate on, in six classes."""
    from histotailor.evaluation import ensemble, scores, statistics

    rng, classes = np.random.default_rng(0), list("abcdef")
    truth = rng.integers(6, size=125_000)
    tiles = pd.DataFrame(
        {"label": np.array(classes)[truth], "patient": (np.arange(len(truth)) // 250).astype(str)}
    )
    tiles = tiles.assign(
        split=np.where(tiles.index < 25_000, "validation", "test"), protocol="linear", budget="100%"
    )
    shared, folds = 2 * np.eye(6)[truth] + rng.normal(size=(len(truth), 6)), []
    for fold in range(5):
        odds = np.exp(shared + rng.normal(scale=0.7, size=(6, *shared.shape)))
        chances = odds / odds.sum(2, keepdims=True)
        own = tiles.assign(fold=fold)
        folds.append(
            [scores.with_probabilities(own.assign(method=f"m{n}"), chances[n], classes) for n in range(6)]
        )
    every = pd.concat([table for fold in folds for table in fold], ignore_index=True)
    start = time.perf_counter()
    if part == "search":
        for members in folds:
            ensemble.combine(members, classes)
    else:
        statistics.t_tests(scores.score(every, classes))
        statistics.compare(statistics.replicates(every, classes, scores.MACRO), scores.MACRO)
    return 1, time.perf_counter() - start
