"""Generated programs that differ slightly between workers must each give eager mode's result.

ARTIFACT_TEST_SEEDS=FIRST:END chooses other families than the quick run's, and
ARTIFACT_TEST_DEVICE=cuda runs them on a GPU.
"""

import collections
import json
import os

import pytest

from programs.generator import family, source
from rig import Cluster

FIRST, END = map(int, os.environ.get("ARTIFACT_TEST_SEEDS", "2:10").split(":"))
DEVICE = os.environ.get("ARTIFACT_TEST_DEVICE", "cpu")
SEEDS_PER_CLUSTER = 10


@pytest.mark.parametrize("start", range(FIRST, END, SEEDS_PER_CLUSTER))
def test_variants_of_a_program_get_eagers_results(workers, binaries, tmp_path, start):
    families = [family(seed, 3) for seed in range(start, min(start + SEEDS_PER_CLUSTER, END))]
    firsts = [first for first, _ in families]
    relatives = [other for _, others in families for other in others]

    with Cluster(binaries, tmp_path) as cluster:

        def run(programs, **variables):
            (tmp_path / "programs.json").write_text(json.dumps(programs))
            arguments = cluster.servers, "differential.py", tmp_path / "programs.json", DEVICE
            return list(zip(programs, workers.run(*arguments, **variables).values(), strict=True))

        # The first programs run again: half of their hits are used, and half are verified.
        runs = run(firsts) + run(relatives) + (again := run(firsts, ARTIFACT_VERIFY="0.5"))
        # Where PyTorch goes wrong without the client and without any cache, it is no fault of ours.
        failed = [(program, report) for program, report in runs if report["error"]]
        uncached = run([program | {"uncached": True} for program, _ in failed]) if failed else []

    totals = collections.Counter(programs=len(runs), wrong_without_a_cache=len(failed))
    for _, report in runs:
        totals.update({name: sum(report[name].values()) for name in ("hits", "misses", "verified")})
    print(f"seeds from {start}: {dict(totals)}")
    for (program, report), (_, alone) in zip(failed, uncached, strict=True):
        assert alone["error"], f"{program}\n{source(program)}\n{report['error']}"
    assert len(failed) < len(runs) / 4, failed[0][1]["error"]
    for program, report in runs:
        assert not report["differed"], f"{program}\n{report['reasons']}"
        assert "Error" not in report["reasons"], program
    assert any(report["hits"] for _, report in again)
    assert any(report["verified"] for _, report in again)
