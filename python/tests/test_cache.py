"""Entries and leases, without a compiler."""

import concurrent.futures
import time

import pytest

from artifactd._cache import Artifact, Cache, Search, guards_of, host_target
from artifactd._options import Options
from artifactd._report import Report
from rig import proxy

ARTIFACT = Artifact(b"line\npayload", {"b": b"library", "a": b""}, 1.5)


def cache_on(servers, backend="one", features=(), depends=(), wait=60, timeout=60, token=""):
    options = Options(tuple(depends), servers, token, timeout, wait)
    return Cache(options, Report(), backend, host_target(features), [])


def find(cache, lease_on=""):
    search = Search(cache, "test", "key", "name")
    return search, search.find(lambda found: cache.fetch(found[0]) if found else None, lease_on)


def store(cache):
    assert find(cache)[0].publish({"x": 'a "b" <é>'}, ARTIFACT, "label")


def test_an_entry_comes_back_whole(cluster):
    store(cache_on(cluster.servers))
    assert find(cache_on(cluster.servers))[1] == ARTIFACT
    assert guards_of(cluster.client.state("name")["entries"][0]) == {"x": 'a "b" <é>'}


def test_an_entry_for_another_backend_target_or_dependencies_is_a_miss(cluster):
    same = {"depends": ["b", "é", "a"]}
    store(cache_on(cluster.servers, **same))
    fewer, more = {"depends": ["a"]}, {"depends": ["a", "b", "é", "c"]}
    for other in ({"backend": "two"}, {"features": ["avx2"]}, fewer, more):
        assert find(cache_on(cluster.servers, **same | other))[1] is None, other
    assert find(cache_on(cluster.servers, **same))[1] == ARTIFACT


def test_a_compile_that_began_before_an_invalidation_is_not_published(cluster):
    cache = cache_on(cluster.servers, depends=["ops"])
    search, _ = find(cache)
    cluster.client.invalidate("ops")
    assert not search.publish({}, ARTIFACT, "label")
    store(cache)
    assert cluster.client.invalidate("ops") == 1
    assert find(cache)[1] is None


@pytest.mark.parametrize(("strategy", "found"), [("skip", None), ("run-only", ARTIFACT)])
def test_a_strategy_is_obeyed(cluster, strategy, found):
    store(cache_on(cluster.servers))
    cluster.ctl("strategy", "name", strategy)
    search, artifact = find(cache_on(cluster.servers))
    assert (artifact, search.publishes) == (found, False)


def test_a_cold_fleet_compiles_once(cluster):
    def work(_):
        search, found = find(cache_on(cluster.servers), "variant")
        if found is None:
            time.sleep(0.3)
            search.publish({}, ARTIFACT, "label")
        search.close()
        return found

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))).count(None) == 1


def test_a_lease_passes_on_only_when_its_holder_is_dead_and_the_wait_is_bounded(cluster):
    alive, dead = (find(cache_on(cluster.servers), variant)[0] for variant in ("alive", "dead"))
    dead._lease.abandon()
    waiting = cache_on(cluster.servers, wait=10)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(find, waiting, "alive")
        successor, _ = find(cache_on(cluster.servers), "dead")
    assert successor._lease.held
    assert "still compiling after 10 s" in waiting.report.stats().reasons[0]
    successor.close()
    alive.close()


def test_a_failing_cluster_is_left_alone_for_a_while(cluster):
    requests = []

    def unavailable(request, _status, _body):
        requests.append(request.path)
        return 503, b"\x1b[2J"

    with proxy(cluster.servers, unavailable) as address:
        cache = cache_on(address, timeout=0.5)
        assert find(cache, "variant")[1] is None
        time.sleep(0.2)  # for a request that the client has given up on
        asked = len(requests)
        search, _ = find(cache, "variant")
        search.publish({}, ARTIFACT, "label")
    assert len(requests) == asked
    assert len(cache.report.stats().reasons) == 1


def test_a_node_whose_problem_is_lasting_is_asked_once(cluster):
    requests = []

    def bucket_down(request, _status, _body):
        requests.append(request.path)
        return 503, b'{"reason": "unavailable", "message": "the bucket is down", "lasting": true}'

    with proxy(cluster.servers, bucket_down) as address:
        assert find(cache_on(address), "variant")[1] is None
    assert len(requests) == 1


@pytest.mark.parametrize("body", [b"", b"<html>", b"null", b'{"entries": [1], "revision": 1}'])
def test_nonsense_from_a_server_is_a_miss(cluster, body):
    with proxy(cluster.servers, lambda *_: (200, body)) as address:
        cache = cache_on(address)
        assert find(cache, "variant")[1] is None
    assert cache.report.stats().reasons


def test_a_slow_cluster_is_left_alone_once_it_has_cost_more_than_the_timeout(cluster):
    requests = []

    def slowly(request, status, body):
        requests.append(request.path)
        time.sleep(0.3)
        return status, body

    with proxy(cluster.servers, slowly) as address:
        cache = cache_on(address, timeout=2)
        for _ in range(50):
            find(cache)
    assert len(requests) <= 7
    assert len(cache.report.stats().reasons) == 1


def test_a_refused_token_is_one_warning(start, caplog):
    guarded = start(token="a-long-enough-test-token")
    reader = guarded.ctl("token", "create", "reader").strip()
    for token in ("wrong", reader):
        caplog.clear()
        for backend in ("one", "two"):
            search, _ = find(cache_on(guarded.servers, backend, token=token), "variant")
            assert not search.publish({}, ARTIFACT, "label")
        assert len(caplog.records) == 1
