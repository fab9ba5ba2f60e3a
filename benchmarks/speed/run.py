"""histotailor beside its peers: `make bench`, or `make bench PARTS="tile read"`. See docs/performance.md."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Annotated

import inputs
import numpy as np
import pandas as pd
import typer
from PIL import Image
from reading import by_tile
from timing import HERE, Result, call, clock, command, cpu_seconds, race

from histotailor.tiles.tiles import Tiles
from histotailor.training.hardware import cpu_has_bfloat16

sys.path.append(str(HERE.parent))
PARTS = [
    "tile",
    "formats",
    "read",
    "disk",
    "stain",
    "train",
    "batches",
    "predict",
    "evaluate",
    "default",
    "fast",
    "stored",
    "relabel",
    "laptop",
    "start",
]


def largest(ours: list, theirs: list) -> float:
    return np.abs(np.subtract(ours, theirs)).max()


def mean(ours: list, theirs: list) -> float:
    return np.abs(np.subtract(ours, theirs)).mean()


def tile_by_tile(ours: dict[str, float], theirs: dict[str, float]) -> float:
    """The largest difference in one tile. The tiles must be the same ones, and differ among themselves."""
    assert ours.keys() == theirs.keys() and np.ptp(list(ours.values())) > 0.3
    return max(abs(ours[tile] - theirs[tile]) for tile in ours)


@dataclass
class Bench:
    """Each public method is a part."""

    data: Path | None
    folder: Path
    repeats: int

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def _tile(self, study: Path, before: tuple = ()) -> Result:
        for made in (".store/masks", ".store/tile", "data/masks", "data/tiles"):
            shutil.rmtree(study / made, ignore_errors=True)
        stages = (["masks"], ["tile", "regions"])
        seconds = sum(command(*before, "histotailor", "stage", *stage, folder=study)[0] for stage in stages)
        tiles = Tiles.open(sorted(study.glob("data/tiles/regions/shards/*")))
        tiles = tiles.with_rows(tiles.index.query("cell >= 0 and stained > 0"))
        return Result(len(tiles), seconds, tiles.load(np.arange(0, len(tiles), 13)).mean((0, 2, 3)))

    def _tiling(
        self, title: str, paths: list[Path], recipe: bool = False, before: tuple = (), backend: str = "vips"
    ) -> None:
        """`backend` is hs2p's reader: vips is the faster, where it can read the slides."""
        contestants = {
            "histotailor": partial(self._tile, inputs.tiling_study(self.folder / "study", paths), before),
            "hs2p": lambda: call("peers.hs2p", paths, self._fresh("out"), backend, before=before),
        }
        if recipe:  # on two of the slides, since it is slow and has next to no start-up
            contestants["the paper's recipe"] = lambda: call("recipe.tile", paths[:2], self._fresh("out"))
        race(f"masks and tile, whole commands, {title} (mean colour)", contestants, self.repeats, largest, 20)

    def tile(self) -> None:
        for name, mpp, tiles in (("40x", 0.25, 20), ("20x", 0.5, 24)):
            self._tiling(
                f"{name} JPEG", inputs.slides(self.folder / "slides", self.data, mpp, 8, tiles), True
            )
        self._tiling("three small real slides", sorted(self.data.glob("slides/lung-*-20x.tif")))

    def formats(self) -> None:
        make = partial(inputs.slides, self.folder / "slides", self.data)
        self._tiling("40x JPEG 2000", make(0.25, 2, 16, compression="aperio_jp2000_rgb"), backend="openslide")
        self._tiling("20x JPEG 2000", make(0.5, 2, 24, compression="aperio_jp2000_rgb"), backend="openslide")
        self._tiling("40x Leica, through OpenSlide", make(0.25, 2, 20, ".scn"), backend="openslide")
        if not shutil.which("strace"):
            print("\nSlow storage is simulated with strace, which is not installed.")
            return
        paths = make(0.25, 2, 16)
        delay = ["-e", "trace=read,pread64", "-e", "inject=read,pread64:delay_enter=5000"]
        slow = (
            "strace",
            "-f",
            "--seccomp-bpf",
            "-o",
            "/dev/null",
            *delay,
            *(f"--trace-path={path}" for path in paths),
        )
        self._tiling("40x JPEG, 5 ms for each read", paths, before=slow)

    def read(self) -> None:
        readers = {"histotailor": "ours.read", "TIAToolbox": "peers.read_tiatoolbox"}
        readers |= {"libvips": "peers.read_libvips", "bare decoding": "ours.decode"}
        for name, mpp in (("40x", 0.25), ("20x", 0.5)):
            (path,) = inputs.slides(self.folder / "slides", self.data, mpp, 1, 20)
            contestants = {who: partial(call, how, path, round(512 / mpp), 5) for who, how in readers.items()}
            race(f"Reading {name} JPEG, one core (pixels)", contestants, self.repeats, mean, 3)

    @cached_property
    def _corpus(self) -> tuple[Path, Path]:
        """The same tiles as a study's shards, and as the recipe's files."""
        paths = inputs.slides(self.folder / "corpus-slides", self.data, 0.25, 4, 8)
        study = inputs.tiling_study(self.folder / "corpus", paths)
        for stage in (["masks"], ["tile", "regions"], ["stain", "regions"]):
            command("histotailor", "stage", *stage, folder=study)
        call("recipe.tile", paths, self.folder / "png")
        return study, self.folder / "png"

    def disk(self) -> None:
        import torch

        from histotailor.stain import separate

        study, png = self._corpus
        apart = self._fresh("apart")
        apart.mkdir()
        for file in png.glob("*[0-9].png"):
            amounts = separate(
                torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[None]
            ).concentrations
            for stain, image in zip("he", (255 * (-amounts[0]).exp()).byte().numpy(), strict=True):
                Image.fromarray(image).save(apart / f"{stain}-{file.name}")
        theirs = sum(file.stat().st_size for folder in (png, apart) for file in folder.iterdir())
        ours = sum(file.stat().st_size for file in study.glob("data/*/regions/**/*.arrow"))
        print(f"\nDisk for three tasks\n  {ours:,} bytes, {ours / theirs:.3f} of the recipe's {theirs:,}")

    def stain(self) -> None:
        import spams_reference as spams

        for name, tiles in spams.real_tiles(self.data, 48, seed=2).items():
            np.save(file := self.folder / "tiles.npy", tiles)
            densities = [spams.densities(tile)[1] for tile in tiles]

            def excess(ours: list, theirs: list, densities: list = densities) -> float:
                pairs = zip(densities, ours, theirs, strict=True)
                return np.mean([spams.objective(own, a) / spams.objective(own, b) for own, a, b in pairs]) - 1

            contestants = {
                "histotailor": partial(call, "ours.stains", file, "cpu", 4),
                "SPAMS": lambda tiles=tiles: Result(*spams.timed(tiles)),
                "TIAToolbox": partial(call, "peers.stains", file),
            }
            race(
                f"Stains of {name} tiles, one core (our objective ÷ theirs − 1)",
                contestants,
                self.repeats,
                excess,
                0.01,
            )

    def train(self) -> None:
        study, png = self._corpus
        for title, pairs in (("Pretraining", True), ("Fine-tuning", False)):
            contestants = {
                "histotailor": partial(call, "ours.train", study, pairs, 256, "cpu"),
                "histotailor in float32": partial(call, "ours.train", study, pairs, 96, "cpu", False),
                "the paper's recipe": partial(call, "recipe.train", png, pairs, 96, "cpu"),
            }
            race(f"{title} ResNet-18 at 224 px", contestants, self.repeats)

    def batches(self) -> None:
        study, png = self._corpus
        contestants = {
            "histotailor": partial(call, "ours.batches", study, 2048, False),
            "histotailor, augmenting on the CPU": partial(call, "ours.batches", study, 512, True),
            "the paper's loader": partial(call, "recipe.batches", png, 256),
        }
        race("Pairs for training, one core", contestants, self.repeats)

    def predict(self) -> None:
        model = self._fresh("model")
        call("ours.model", model, self._corpus[0])
        slides = inputs.slides(self.folder / "slides", self.data, 0.25, 2, 24, varied=True)[0].parent

        def ours() -> Result:
            seconds, _ = command("histotailor", "predict", model, slides, "--out", self._fresh("out"))
            tables = {
                file.name.partition(".")[0]: pd.read_csv(file) for file in self.folder.glob("out/*.tiles.csv")
            }
            tiles = {}
            for name, table in tables.items():
                tiles |= by_tile(name, table[["x", "y"]] / 2048, table.p_a)
            return Result(len(tiles), seconds, tiles)

        contestants = {
            "histotailor": ours,
            "WSInfer": lambda: call("peers.wsinfer", slides, f"{model}.pt", self._fresh("out")),
            "TIAToolbox": lambda: call("peers.tiatoolbox", slides, f"{model}.pt", self._fresh("out")),
        }
        race("predict, whole command (each tile's probability)", contestants, self.repeats, tile_by_tile, 0.1)

    def evaluate(self) -> None:
        for part in ("search", "statistics"):
            clock(
                f"The {part}, 100,000 test tiles",
                lambda part=part: call("ours.evaluation", part).seconds,
                self.repeats,
            )

    @cached_property
    def _labelled_study(self) -> tuple[Path, pd.DataFrame]:
        """A finished `laptop` study of 12 slides and 2,000 labels, and the table of all their tiles."""
        paths = inputs.slides(self.folder / "lab", self.data, 0.5, 12, 8)
        corners = np.arange(16) * 512
        tiles = pd.DataFrame(
            product([path.name for path in paths], corners, corners), columns=["path", "x", "y"]
        )
        tiles["label"] = np.array(["a", "b", "c"])[(tiles.x // 512 + tiles.y // 512) % 3]
        tiles = tiles.sample(frac=1, random_state=0, ignore_index=True)
        tiles[:2000].to_csv(table := self.folder / "labels.csv", index=False)
        cohort = f"cohort.slides={paths[0].parent}", f"cohort.labels={table}", "cohort.patient_pattern=.*"
        command("dvc", "repro", folder=(study := inputs.study(self.folder / "laptop", "laptop", *cohort)))
        return study, tiles

    def _mapping(self, model: Path, slide: Path) -> Result:
        seconds = cpu_seconds(
            lambda: command("histotailor", "predict", model, slide, "--out", self._fresh("out"))
        )
        return Result(len(pd.read_csv(next(self.folder.glob("out/*.tiles.csv")))), seconds)

    def _plain_loop(self, slide: Path, mixed: bool) -> Result:
        return Result(32**2, cpu_seconds(lambda: call("recipe.embed", slide, 32, mixed)))

    def default(self) -> None:
        model = self._labelled_study[0] / "data/models/best"
        (slide,) = inputs.slides(self.folder / "slides", self.data, 0.5, 1, 16, varied=True)
        for mixed in (True, False) if cpu_has_bfloat16() else (False,):
            card = shutil.copytree(model, self._fresh("model")) / "card.json"
            card.write_text(
                card.read_text().replace(
                    '"mixed_precision": true', f'"mixed_precision": {str(mixed).lower()}'
                )
            )
            contestants = {
                "histotailor": partial(self._mapping, card.parent, slide),
                "the plain loop": partial(self._plain_loop, slide, mixed),
            }
            title = f"The default model in {'bfloat16' if mixed else 'float32'}, whole commands, by CPU time"
            race(title, contestants, self.repeats)

    def fast(self) -> None:
        """The student is hardly trained, since its speed does not depend on its weights."""
        paths = inputs.slides(self.folder / "lab", self.data, 0.5, 12, 8)
        table = pd.DataFrame(
            product([path.name for path in paths], [0, 512], [0]), columns=["path", "x", "y"]
        )
        table.assign(label=["a", "b"] * len(paths)).to_csv(labels := self.folder / "few.csv", index=False)
        cohort = f"cohort.slides={paths[0].parent}", f"cohort.labels={labels}", "cohort.patient_pattern=.*"
        brief = (
            "patches.per_slide=4",
            "methods.student.task.teacher_passes=32",
            "methods.student.pretrain={samples: 32}",
        )
        study = inputs.study(self.folder / "fast", "fast", *cohort, *brief)
        command("dvc", "repro", "evaluate", folder=study)
        small, large = (
            inputs.slides(self.folder / f"slides-{side}", self.data, 0.5, 1, side, varied=True)[0]
            for side in (16, 32)
        )
        contestants = {
            f"histotailor, {tiles} tiles": partial(self._mapping, study / "data/models/best", slide)
            for tiles, slide in (("4,096", large), ("1,024", small))
        }
        for mixed in (True, False) if cpu_has_bfloat16() else (False,):
            name = f"the plain loop, {'bfloat16' if mixed else 'float32'}"
            contestants[name] = partial(self._plain_loop, small, mixed)
        race("The model of `fast`, whole commands, by CPU time", contestants, self.repeats)

    def stored(self) -> None:
        models = self._labelled_study[0] / "data/models"
        (slide,) = inputs.slides(self.folder / "slides", self.data, 0.5, 1, 32, varied=True)
        real = self.data / "slides/lung-4-20x.tif"
        for title, path, checked in (
            ("a real biopsy", real, False),
            ("a large slide", slide, False),
            ("a large slide, with the check for unfamiliar tiles", slide, True),
        ):
            feed = partial(call, "ours.feed", models / "best", path, self.folder / "store", checked)
            race(f"Reading and feeding {title}, at 20x, by CPU time", {"histotailor": feed}, self.repeats)
        remap = partial(
            call, "ours.remap", models / "dinov2-plain-linear-fold1", slide, self.folder / "store"
        )
        clock("From a new head to a map of 4,096 stored tiles", lambda: remap().seconds, self.repeats)

    def relabel(self) -> None:
        study, tiles = self._labelled_study
        learning = pd.read_csv(study / "data/scan/patients.csv").query("role == 'train'").patient
        is_learning = tiles.path.map(lambda path: any(name in path for name in learning))
        labelled, spare = tiles[:2000].copy(), iter(tiles[2000:].index[is_learning[2000:]])
        changed = iter(labelled.index[is_learning[:2000]])

        def again(is_new: bool) -> float:
            row = next(spare if is_new else changed)
            labelled.loc[row] = tiles.loc[row]
            labelled.loc[row, "label"] = {"a": "b", "b": "c", "c": "a"}[tiles.label[row]]
            labelled.to_csv(self.folder / "labels.csv", index=False)
            return command("dvc", "repro", folder=study)[0]

        for title, is_new in (("a tile that has features", False), ("a tile that has none", True)):
            clock(f"From a label on {title} to a new report and maps", partial(again, is_new), self.repeats)

    def laptop(self) -> None:
        study = inputs.study(self.folder / "study", "laptop", f"cohort.labels={self.data}/colon/labels.csv")
        clock(
            "laptop on colon, CPU time",
            partial(cpu_seconds, lambda: command("dvc", "repro", folder=study)),
            1,
        )

    def start(self) -> None:
        clock("histotailor --help", lambda: command("histotailor", "--help")[0], 3 * self.repeats)
        clock(
            "The demo",
            lambda: command("dvc", "repro", folder=inputs.study(self.folder / "study", "demo"))[0],
            1,
        )

    def gpu(self) -> None:
        study, png = self._corpus
        np.save(
            file := self.folder / "tiles.npy",
            [np.asarray(Image.open(own)) for own in sorted(png.iterdir())[:64]],
        )
        race(
            "Stain separation", {"histotailor": partial(call, "ours.stains", file, "cuda", 64)}, self.repeats
        )
        contestants = {
            "histotailor": partial(call, "ours.train", study, True, 32768, "cuda"),
            "the paper's recipe": partial(call, "recipe.train", png, True, 2048, "cuda"),
            "the recipe, tuned": partial(call, "recipe.train", png, True, 8192, "cuda", True),
        }
        race("Pretraining", contestants, self.repeats)
        query = [
            "nvidia-smi",
            "--query-gpu=utilization.gpu",
            "--format=csv,noheader,nounits",
            "--loop-ms=200",
            "--id=0",
        ]
        with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watch:
            seconds = contestants["histotailor"]().seconds
            watch.terminate()
            print(f"  busy {np.median(np.loadtxt(watch.stdout)[-int(5 * seconds) :]):.0f}% of the time")
        contestants = {
            "histotailor": partial(call, "ours.train", study, False, 4096, "cuda", True, 5),
            "the paper's recipe": partial(call, "recipe.train", png, False, 1024, "cuda", False, 5),
        }
        race("Five folds of fine-tuning", contestants, self.repeats)


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}; or gpu.")] = None,
    data: Annotated[Path | None, typer.Option(envvar="HISTOTAILOR_TEST_DATA", exists=True)] = None,
    repeats: int = 3,
) -> None:
    if unknown := set(parts or ()) - {*PARTS, "gpu"}:
        raise typer.BadParameter(f"there is no part '{unknown.pop()}'")
    if not data and parts != ["gpu"]:
        raise typer.BadParameter("set HISTOTAILOR_TEST_DATA to the real data: see docs/contributing.md")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(data and data.absolute(), Path(folder), repeats)
        for part in parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    typer.run(main)
