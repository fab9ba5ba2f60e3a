"""Where the stages read and write, as dvc.yaml declares it."""

from pathlib import Path

DATA = Path("data")

SCAN = DATA / "scan"
SOURCES = SCAN / "sources.parquet"
POOL = SCAN / "pool.parquet"
MARKS = SCAN / "labels.parquet"
CODE = SCAN / "code"
SURVEY = SCAN / "survey"

TILES = DATA / "tiles" / "regions"
STAINS = DATA / "stains" / "regions"
LABELLED = DATA / "labelled"
PRETRAIN = DATA / "pretrain"
FINETUNE = DATA / "finetune"
# In each method's folder:
HISTORY = "history.csv"
SEEN = "seen.parquet"
PREDICTIONS = "predictions.parquet"
MEMBER = "member.json"

RESULTS = DATA / "results"
SCORES = RESULTS / "scores.csv"
MODELS = DATA / "models"
METRICS = DATA / "metrics.json"


def shards(folder: Path) -> list[Path]:
    return sorted((folder / "shards").glob("*.arrow"))
