"""A pull request beside the main branch, on one machine."""

import os

import pytest

from artifactd import Client, _folders, _scopes
from artifactd._cache import Artifact, Cache, Search, host_target
from artifactd._options import Options
from artifactd._report import Report
from artifactd._store import _shared


def cache_in(cluster, scope):
    _shared.cache_clear()  # as in a new process
    options = Options.resolve(server=cluster.servers, token="", scope=scope, allow_stale=True)
    return Cache(options, Report(), "backend", host_target(), [])


def look_up(cache, key="key"):
    search = Search(cache, "test", key)
    found = search.find(lambda entries: cache.fetch(entries[0]) if entries else None)
    return search, found and found.payload


def publish(cache, payload, key="key"):
    assert look_up(cache, key)[0].publish({"of": payload.decode()}, Artifact(payload, {}, 1), "")


def test_a_pull_request_starts_warm_and_poisons_nobody(cluster):
    publish(cache_in(cluster, "main"), b"good")
    assert look_up(cache_in(cluster, "pr,main"))[1] == b"good"
    publish(cache_in(cluster, "pr,main"), b"bad")
    assert look_up(cache_in(cluster, "main"))[1] == b"good"
    assert look_up(cache_in(cluster, "pr,main"))[1] == b"bad"

    (address,) = cluster.addresses
    cluster.kill(address)
    queuing = cache_in(cluster, "pr,main")
    publish(queuing, b"queued", "other")
    queuing.store.writable = False  # as if its process had ended
    assert look_up(cache_in(cluster, "main"))[1] == b"good"
    assert look_up(cache_in(cluster, "main"), "other")[1] is None
    cluster.start(address)
    cluster.wait_for(address)
    assert look_up(cache_in(cluster, "main"), "other")[1] is None
    assert look_up(cache_in(cluster, "pr,main"), "other")[1] == b"queued"


def test_a_client_takes_its_scopes_from_the_variable(cluster, monkeypatch):
    monkeypatch.setenv("ARTIFACT_SCOPE", " pr , default ")
    with Client(cluster.servers) as pr, Client(cluster.servers, scope="default") as default:
        default.put("build", "key", b"good")
        assert pr.get("build", "key") == b"good"
        pr.put("build", "key", b"bad")
        assert (pr.get("build", "key"), default.get("build", "key")) == (b"bad", b"good")


@pytest.mark.parametrize("scope", ["", "a/b", "a,", "a*", "1,2,3,4,5,6,7,8,9", "artifactd_SECRET"])
def test_a_bad_list_is_refused(scope):
    with pytest.raises(ValueError, match="scope") as refusal:
        Options.resolve(scope=scope)
    assert "SECRET" not in str(refusal.value)


def test_a_compilers_folder_is_one_for_each_list_scoped_token_and_trust(monkeypatch):
    monkeypatch.setenv("FOLDER", "/cache")

    def folder(scope, token="", *trusted):
        _folders.move("FOLDER", _scopes.key_of(scope, token, trusted))
        return os.environ["FOLDER"]

    scoped = "artifactd_scoped_A"
    others = {folder("main"), folder("pr,main"), folder("", scoped), folder("default", scoped)}
    others |= {folder("", "", "old"), folder("", "", "old", "new"), folder("", "", "new", "old")}
    assert [os.path.dirname(other) for other in others] == ["/cache"] * 6
    assert folder("default", "artifactd_A") == folder("") == "/cache"
