"""What works without the client works with it."""

import pytest

pytestmark = pytest.mark.essential


def test_saved_artifacts_pass_between_processes_with_and_without_the_client(
    workers, cluster, tmp_path_factory
):
    def run(folder, action, mode):
        job = cluster.servers, "artifacts.py", folder, action, mode
        reports = workers.run(*job, bare=True, CXX="no-such-compiler")  # PyTorch's key names it
        assert {name: report["error"] for name, report in reports.items() if report["error"]} == {}
        assert len(reports) == 6
        return reports

    stock, cold, warm = (tmp_path_factory.mktemp("artifacts") for _ in range(3))
    run(stock, "save", "off")
    run(stock, "load", "precompile")
    run(cold, "save", "graphs")
    reports = run(warm, "save", "graphs")
    assert reports["custom_binary"]["hits"] == {"graph": 1, "autograd": 1}
    assert reports["plain_binary"]["hits"] == {"graph": 1, "autograd": 1}
    run(warm, "load", "off")
