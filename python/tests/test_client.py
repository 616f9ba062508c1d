import concurrent.futures
import contextlib
import os
import socket
import threading
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from artifactd import Client, RefusedError, UnavailableError
from rig import corrupting, eventually, free_address, proxy


def test_an_object_is_read_through_another_node(start):
    one, two, _ = start(3).addresses
    large = os.urandom(5 << 20)
    with Client(one, timeout=60) as writer, Client(two, timeout=60) as reader:
        writer.put("test", "large", large)
        assert reader.get("test", "large", linearizable=True) == large
        writer.delete("test", "large")
        writer.delete("test", "large")
        assert reader.get("test", "large", linearizable=True) is None


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(key=st.text("a/.%?#& +é\\", min_size=1, max_size=8), value=st.binary(max_size=64))
def test_a_key_is_only_text(cluster, key, value):
    cluster.client.put("test", key, value)
    assert cluster.client.get("test", key) == value
    assert cluster.client.get("test", key + "!") is None


def test_calls_outlive_the_leader(start):
    cluster = start(3)
    cluster.client.put("test", "before", b"1")
    cluster.kill(cluster.leader())
    cluster.client.put("test", "after", b"2")
    assert cluster.client.get("test", "before", linearizable=True) == b"1"


def test_a_rolling_restart_drops_no_request(start):
    cluster, stop, rounds = start(3), threading.Event(), [0, 0, 0]

    def work(i):
        # With a user's settings, and each starting at another node.
        with Client(cluster.addresses[i:] + cluster.addresses[:i]) as client:
            while not stop.wait(0.005):
                key, value = f"{i}-{rounds[i]}", os.urandom(300_000 if i == 0 else 100)
                client.put("test", key, value)
                assert client.get("test", key, linearizable=True) == value
                rounds[i] += 1

    def progress():
        goals = [count + 3 for count in rounds]
        eventually(lambda: all(rounds[i] >= goals[i] or jobs[i].done() for i in range(3)))

    def restart(address):
        progress()
        cluster.stop(address)
        progress()
        cluster.start(address)
        cluster.wait_for(address)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(work, i) for i in range(3)]
        try:
            for address in cluster.addresses:
                restart(address)
            restart(cluster.leader())
            progress()
        finally:
            stop.set()
    assert [job.exception() for job in jobs] == [None] * 3
    assert cluster.client.status()["usage"]["objects"] == sum(rounds)


def test_a_node_that_hangs_leaves_time_for_the_next(cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = [f"127.0.0.1:{silent.getsockname()[1]}", cluster.servers]
        with Client(servers, timeout=6) as client:
            assert client.status()["leader"] == "n0"


def test_a_paused_first_node_gets_only_a_probe(cluster):
    with socket.create_server(("127.0.0.1", 0)) as paused:
        with Client(
            [f"127.0.0.1:{paused.getsockname()[1]}", cluster.servers], timeout=60
        ) as client:
            client.put("test", "key", b"value")
        with paused.accept()[0] as connection:
            assert connection.recv(12) == b"GET /healthz"
        paused.setblocking(False)
        with pytest.raises(BlockingIOError):
            paused.accept()


def test_a_write_that_a_full_node_refuses_goes_to_the_next(start):
    def full(request, status, body):
        refusal = b'{"reason": "no_space", "message": "the disk is full"}'
        return (507, refusal) if request.command == "PUT" else (status, body)

    cluster = start()
    with proxy(start().servers, full) as bad, Client([bad, cluster.servers], timeout=60) as client:
        client._transport._probed = True  # so that the full node is asked first
        client.put("test", "key", b"value")
        with pytest.raises(RefusedError, match="the disk is full"), Client(bad) as alone:
            alone.put("test", "key", b"value")
    assert cluster.client.get("test", "key") == b"value"


def test_an_unreachable_cluster_is_named():
    address = free_address()
    with pytest.raises(UnavailableError, match=f"{address}.*refused"):
        Client(address).status()


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_an_answer_that_never_ends_is_given_up(opening):
    def drip(listener):
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(opening)
            for _ in range(6000):
                connection.sendall(b"x")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=(listener,), daemon=True).start()
        with pytest.raises(UnavailableError, match="timed out"):
            Client(f"127.0.0.1:{listener.getsockname()[1]}", timeout=0.3).status()


def test_damaged_bytes_are_fetched_from_another_node(cluster):
    cluster.client.put("test", "key", b"value")
    with proxy(cluster.servers, corrupting) as bad:
        with pytest.raises(UnavailableError, match="does not match its digest"):
            Client(bad).get("test", "key")
        assert Client([bad, cluster.servers]).get("test", "key") == b"value"


def test_a_refusal_carries_its_reason(cluster):
    with pytest.raises(RefusedError) as refusal:
        cluster.client.state("no-such-name")
    assert (refusal.value.reason, refusal.value.status) == ("not_found", 404)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_children_share_a_client(cluster):
    def exercise(name):
        for i in range(30):
            cluster.client.put("test", name, f"{name} {i}".encode())
            assert cluster.client.get("test", name) == f"{name} {i}".encode()

    exercise("opens a connection")
    if (child := os.fork()) == 0:
        status = 1
        try:
            exercise("child")
            status = 0
        finally:
            os._exit(status)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(exercise, "abc"))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("servers", "token", "cause"),
    [
        ("", "", "ARTIFACT_SERVER"),
        ("ftp://127.0.0.1", "", "not a URL"),
        ("127.0.0.1:port", "", "not a URL"),
        ("http://me:secret@127.0.0.1", "", "credentials"),
        ("http://127.0.0.1/scopes/pr", "", "has scopes in its URL"),
        ("127.0.0.1:1", "secret\r\nX: y", "characters"),
    ],
)
def test_bad_settings_are_named_and_secrets_are_not(servers, token, cause):
    with pytest.raises(ValueError, match=cause) as error:
        Client(servers, token)
    assert "secret" not in str(error.value)
