"""Where the stages read and write, as dvc.yaml declares it."""

from pathlib import Path
from typing import Literal, get_args

Stage = Literal[
    "scan",
    "masks",
    "sheets",
    "label",
    "tile",
    "stain",
    "pretrain",
    "embed",
    "finetune",
    "evaluate",
    "predict",
    "report",
    "summary",
]
STAGES: tuple[str, ...] = get_args(Stage)

# The stages that run once for each set of tiles or for each method, and those that pods can share.
PER_SET, PER_METHOD = ("tile", "stain"), ("pretrain", "embed", "finetune")
SPLITTABLE = ("masks", *PER_SET)

DATA = Path("data")
PINNED = "pinned.txt"

SETS = ("regions", "zooms", "patches")

SCAN = DATA / "scan"
SOURCES = SCAN / "sources"  # a table for each set
POOL = SCAN / "pool.parquet"
LABELS = SCAN / "labels.parquet"
GROUPS = SCAN / "groups.parquet"
COHORT = SCAN / "cohort.csv"
NOTES = SCAN / "notes.txt"
SLIDES = SCAN / "slides.parquet"
TO_MAP = SCAN / "maps.parquet"
CODE = SCAN / "code"  # a file for each stage to depend on
CODES = SCAN / "codes.json"  # for an upgrade to compare with
SURVEY = SCAN / "survey"
SCANS = SURVEY / "scans.parquet"
TILE_SIZE = SCAN / "size_um.json"  # null for tile images of unknown or mixed scale
TUMOUR_CLASSES = SCAN / "tumour_classes.json"  # DVC cannot depend on a key that an older params.yaml lacks

TILES = DATA / "tiles"  # a folder for each set
STAINS = DATA / "stains"
MASKS = DATA / "masks"
SHEETS = DATA / "sheets"
LABELLED = DATA / "labelled"
PRETRAIN = DATA / "pretrain"
FEATURES = DATA / "features"
FINETUNE = DATA / "finetune"
# In each method's folder:
HISTORY = "history.csv"
COST = "cost.json"
SEEN = "seen.parquet"
EXAMPLES = "examples.json"
PREDICTIONS = "predictions.parquet"
MEMBER = "member.json"

RESULTS = DATA / "results"
SCORES = RESULTS / "scores.csv"
SPLITS = RESULTS / "splits.csv"
STATISTICS = RESULTS / "statistics"
COMPARISON = STATISTICS / "comparison.csv"
GAINS = STATISTICS / "gains.csv"
T_TESTS = STATISTICS / "t_tests.csv"
SUBGROUPS = STATISTICS / "subgroups.csv"
PLOTS = RESULTS / "plots"
REPORT = RESULTS / "report.html"
FIGURES = RESULTS / "figures"
MODELS = DATA / "models"
MAPS = DATA / "maps"
SUMMARY = DATA / "summary"
METRICS = DATA / "metrics.json"
# With a folder for each set of tiles and for each method, these are what DVC empties.
OUTPUTS = (
    *(SCAN, MASKS, SHEETS, LABELLED, STATISTICS, PLOTS, FIGURES, MODELS, MAPS, SUMMARY),
    *(SCORES, SPLITS, RESULTS / PREDICTIONS, REPORT, METRICS),
)


def write_placeholder(folder: Path, reason: str) -> None:
    """DVC cannot restore an output that is an empty folder."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "none.txt").write_text(f"{reason}\n")


def shards(folder: Path) -> list[Path]:
    return sorted((folder / "shards").glob("*.arrow"))
