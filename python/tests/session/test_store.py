"""What a session takes from its store: names, invalidations, scopes and signatures."""

import json
import os
import subprocess
import sys

import pytest

import artifactd
from rig import eventually
from sessions import DIGITS, ROOT, SEVEN, added, adder, np, onnxruntime, raises


def test_a_worker_needs_only_a_name_and_a_token(start, monkeypatch, tmp_path):
    cluster = start(token="a-token-of-enough-length")
    cluster.ctl("load", DIGITS, "--shape", "batch=1", "--cache", os.environ["ARTIFACT_CACHE"])
    monkeypatch.setenv("CC", "/no/compiler")
    options = {"server": cluster.servers, "cache": tmp_path, "run_only": True}
    with pytest.raises(artifactd.RefusedError) as refused:
        artifactd.Session("digits", **options)
    assert refused.value.reason == "unauthorized"
    session = artifactd.Session("digits", token=cluster.token, **options)
    want = onnxruntime.InferenceSession(DIGITS).run(None, SEVEN)
    np.testing.assert_allclose(session.run(None, SEVEN), want, atol=1e-6)
    assert session.source == "precompiled"
    assert session.get_modelmeta().producer_name == "pytorch"
    cluster.kill(cluster.addresses[0])
    np.testing.assert_allclose(session.run(None, SEVEN), want, atol=1e-6)
    with pytest.raises(artifactd.UnavailableError, match=cluster.servers):
        artifactd.Session("digits", token=cluster.token, **options)


def test_it_catches_up_after_an_outage_and_stops_at_a_revoked_token(start, tmp_path):
    cluster = start(token="a-token-of-enough-length")
    for amount in [2, 1]:
        cluster.ctl("load", adder(tmp_path, amount), "--name", "m", "--shape", "n=2")
    token = cluster.ctl("token", "create", "worker", "--role", "read")
    session = artifactd.Session("m", server=cluster.servers, token=token)
    assert added(session) == 1
    cluster.kill(cluster.addresses[0])
    cluster.start(cluster.addresses[0])
    cluster.wait_for(cluster.addresses[0])
    cluster.ctl("rollback", "m")
    eventually(lambda: added(session) == 2)
    cluster.ctl("token", "revoke", "worker")
    eventually(lambda: raises(session, artifactd.RefusedError))


def test_a_file_its_bytes_and_its_hash_share_one_compile():
    first = artifactd.Session(str(DIGITS))
    assert first.source is None
    first.run(None, SEVEN)
    assert first.source == "compiled"
    for code in [DIGITS, bytearray(DIGITS.read_bytes()), first.code[:12]]:
        session = artifactd.Session(code, run_only=True)
        assert session.run(None, SEVEN)[0].argmax() == 7
        assert (session.source, session.code) == ("cached", first.code)


def test_it_outlasts_its_file_and_its_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = adder(tmp_path, 1)
    session = artifactd.Session(path.name, data="relative")
    monkeypatch.chdir("/")
    adder(tmp_path, 2).replace(path)
    assert added(session) == 1
    path.unlink()
    assert session.run(None, {"x": [0, 0, 0]})[0].tolist() == [1, 1, 1]
    assert session.source == "compiled"
    assert session.get_modelmeta().graph_name == "add"


def test_it_follows_a_name_and_invalidations(either_store, ctl, tmp_path):
    loaded = ctl("load", adder(tmp_path, 1), "--name", "m", "--shape", "n=2", "--json")
    session = artifactd.Session("m", run_only=True)
    pinned = artifactd.Session("m", revision=json.loads(loaded)["revision"])
    assert added(session) == 1
    ctl("load", adder(tmp_path, 2), "--name", "m", "--shape", "n=2")
    eventually(lambda: added(session) == 2)
    ctl("load", DIGITS, "--name", "m", "--shape", "batch=1")
    eventually(lambda: session.get_inputs()[0].name == "image")
    assert session.run(None, SEVEN)[0].argmax() == 7
    ctl("rollback", "m")
    eventually(lambda: added(session) == 2)

    ctl("invalidate", session.code)
    eventually(lambda: raises(session, artifactd.MissError))
    assert added(pinned) == 1
    ctl("rm", "m")
    eventually(lambda: raises(session, artifactd.RefusedError))
    ctl("load", adder(tmp_path, 1), "--name", "m", "--shape", "n=2")
    assert added(session) == 1


def test_a_pull_request_starts_warm_and_a_server_runs_only_what_was_signed(team, ctl, tmp_path):
    def options(role):
        named = {name.removeprefix("ARTIFACT_").lower(): value for name, value in role.items()}
        return named | {"server": team.cluster.servers}

    def load(role, amount):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options(role).items()]
        ctl("load", adder(tmp_path, amount), "--name", "m", "--shape", "n=2", *flags)

    def session(role, code="m", **more):
        return artifactd.Session(code, **options(role), **{"run_only": True} | more)

    load(team.builder, 1)
    server, pr = session(team.server), session(team.pr)
    assert (added(server), added(pr)) == (1, 1)
    load(team.pr, 2)
    eventually(lambda: added(pr) == 2)
    assert added(server) == added(session(team.server)) == 1

    path = adder(tmp_path, 3)
    for writer, misses in [(team.pr, True), (team.unsigned, True), (team.builder, False)]:
        assert added(session(writer, path, run_only=False)) == 3
        assert raises(session(team.server, path), artifactd.MissError) == misses


def test_a_c_program_builds_against_the_wheel(team, tmp_path):
    flags = subprocess.check_output([sys.executable, "-m", "artifactd_runtime"], text=True).split()
    example = ROOT / "examples/c-api/digits.c"
    subprocess.run(["cc", example, *flags, "-o", tmp_path / "digits"], check=True)

    def run(**variables):
        command = [tmp_path / "digits", DIGITS]
        return subprocess.check_output(command, env=os.environ | variables, text=True, cwd="/")

    assert "a 7" in run()
    roles = [team.unsigned, team.server, team.builder, team.server, team.pr]
    outputs = [run(ARTIFACT_SERVER=team.cluster.servers, **role) for role in roles]
    assert [output.split()[-1] for output in outputs] == 3 * ["(compiled)"] + 2 * ["(cached)"]
