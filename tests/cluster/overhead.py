"""What a stage costs as a Job beyond `dvc repro`. A benchmark, which `make test-k8s` does not collect:

tests/cluster/with-cluster.sh .venv/bin/pytest -s -m cluster tests/cluster/overhead.py
"""

import re
import shutil
import subprocess
import time

import pandas as pd
import pytest
from dvc_study import environment
from k8s_study import Terminal, configure


@pytest.mark.cluster
def test_a_job_costs_at_most_five_seconds_more(fresh, settings, phantom, tmp_path):
    there, here = (shutil.copytree(fresh, tmp_path / name / "study") for name in ("there", "here"))
    whole = {name: settings["jobs"][name] | {"pods": 1} for name in ("tile", "stain")}
    configure(there, settings, parallel=1, jobs=whole)
    ends = re.findall(
        r"^([\d:]+) (\S+): (?:done|not needed|cached)|^([\d:]+) scan: submitted",
        Terminal(there, "train").ends(0),
        re.M,
    )
    moments = pd.to_timedelta([end[0] or end[2] for end in ends]).total_seconds()
    as_jobs = pd.Series(moments, [end[1] for end in ends]).diff()[1:]

    (here / "local.yaml").write_text(f"workers: 1\nslides: {phantom}/slides\nwandb: {{mode: disabled}}\n")
    process = subprocess.Popen(
        ["dvc", "repro"],
        cwd=here,
        env=environment(here) | {"PYTHONPATH": ""},
        stdout=subprocess.PIPE,
        text=True,
    )
    starts = {
        found[1]: time.monotonic()
        for line in process.stdout
        if (found := re.match("Running stage '(.*)'", line))
    }
    locally = -pd.Series(starts | {"": time.monotonic()}).diff(-1)[:-1]

    table = pd.DataFrame({"as a Job": as_jobs, "locally": locally, "more": as_jobs - locally})
    print(table.round(1), table.more.describe().round(1), sep="\n")
    assert table.more.median() <= 5
