"""Distributed jobs, whose ranks may need each other in order to compile."""

import pytest


@pytest.mark.parametrize("mode", ["graphs", "precompile"])
def test_no_rank_waits_for_a_lease_or_skips_a_collective(workers, start, tmp_path, mode):
    def job(name, *clusters):
        ranks = [
            workers.start(
                cluster.servers,
                "rank.py",
                str(rank),
                tmp_path / name,
                mode,
                GLOO_SOCKET_IFNAME="lo",
            )
            for rank, cluster in enumerate(clusters)
        ]
        reports = [rank.finish() for rank in ranks]
        assert [case["error"] for cases in reports for case in cases.values()] == [""] * 6
        return reports

    cluster = start()
    job("cold", cluster, cluster)
    # Only the first rank can have hits.
    warm, _ = job("warm", cluster, start())
    assert warm["collective_in_the_compile"]["hits"] == {}
    assert "ran a collective" in warm["collective_in_the_compile"]["reasons"]
    assert warm["collective_in_the_graph"]["hits"]["graph"] == 1
    assert warm["no_collective"]["misses"] == {}
