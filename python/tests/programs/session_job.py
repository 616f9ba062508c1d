"""Scenarios of session/test_process.py that need a process of their own: NAME [ARGUMENT]..."""

import faulthandler
import os
import re
import resource
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

FILE_LIMIT = 500, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, FILE_LIMIT)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

import numpy as np

import artifactd
from artifactd import Session  # noqa: F401 (loads the library, so that every fork comes after)


def added(session):
    return session.run(None, {"x": np.zeros(2, np.float32)})[0][0]


def say(word):
    print(word, flush=True)


def until(condition):
    while not condition():
        time.sleep(0.005)


def interrupt_once_started(flags):
    def interrupt():
        until(lambda: flags[0])
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()


def interrupt_kernels(probe):
    session, flags = artifactd.Session(probe, threads=2), np.zeros(2, np.int32)
    interrupt_once_started(flags)
    try:
        session.run(None, {"flags": flags})
    except KeyboardInterrupt:
        say("interrupted")
    session.run(None, {"flags": [0, 1]})
    say("usable")


def interrupt_compile(path):
    session = artifactd.Session(path)
    try:
        added(session)
    except KeyboardInterrupt:
        say("interrupted")
    del os.environ["CC"]
    assert added(artifactd.Session(path)) == added(session) == 3
    say("usable")


def handle_interrupt(probe):
    session, flags = artifactd.Session(probe, threads=2), np.zeros(2, np.int32)

    def handle(*_):
        flags[1] = 1
        say("handled")

    signal.signal(signal.SIGINT, handle)
    interrupt_once_started(flags)
    assert session.run(None, {"flags": flags})[0] == flags.ctypes.data
    say("finished")


def start_child(work):
    if child := os.fork():
        return child
    try:
        signal.alarm(100)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def join(child):
    assert os.waitpid(child, 0)[1] == 0


def fork(opened, add_two, artifactctl, add_four):
    """The store's name m starts as a model that adds 1."""

    def open_all():
        with open(add_two, "rb") as file:
            return [artifactd.Session(code, threads=2) for code in ["m", add_two, file.read()]]

    inherited = open_all() if opened == "before" else []
    outputs = [session.run(None, {"x": [0, 0]})[0] for session in inherited]

    def child():
        sessions = inherited or open_all()
        assert [*map(added, sessions)] == [1, 2, 2]
        assert [output[0] for output in outputs] == [1, 2, 2][: len(outputs)]
        outputs.clear()
        subprocess.run([artifactctl, "tag", add_two, "m"], check=True, stdout=subprocess.DEVNULL)
        until(lambda: added(sessions[0]) == 2)

        def grandchild():
            os.closerange(3, 1000)  # as a daemon does, so that descriptors are used again
            assert added(artifactd.Session(add_four)) == 4
            assert [*map(added, sessions)] == [2, 2, 2]
            say("grandchild")

        join(start_child(grandchild))
        say("child")

    join(start_child(child))
    until(lambda: [*map(added, inherited or open_all())] == [2, 2, 2])
    say("parent")


def fork_while_busy(add_one, add_two):
    session, stop = artifactd.Session(add_one, threads=2), threading.Event()
    assert added(session) == 1

    def repeat(work):
        while not stop.is_set():
            work()

    # The second locks the embedded store, and loads and unloads kernels.
    works = [lambda: added(session), lambda: added(artifactd.Session(add_one))]
    threads = [threading.Thread(target=repeat, args=[work]) for work in works]
    for thread in threads:
        thread.start()
    ended, end = os.pipe()

    def child():
        assert added(session) == 1
        select.select([ended], [], [])

    children = [start_child(child) for _ in range(12)]
    stop.set()
    for thread in threads:
        thread.join()
    # A compile is published, which a lock that a child still held would prevent.
    try:
        assert added(artifactd.Session(add_two)) == 2
        assert added(artifactd.Session(add_two, run_only=True)) == 2
    finally:
        os.write(end, b".")
    for pid in children:
        join(pid)
    say("done")


def during_compile(event, path, folder):
    """CC is the fixture held_cc."""
    os.setpgid(0, 0)
    signal.alarm(30)
    session = artifactd.Session(path)
    compiling = threading.Thread(target=added, args=[session])
    compiling.start()
    until(Path(folder, "started").exists)
    if event == "fork":
        ended, end = os.pipe()
        start_child(lambda: (os.close(end), os.read(ended, 1)))  # it lives as long as its parent
    elif event == "daemonize":
        if os.fork():
            os._exit(0)
        signal.alarm(30)
    else:
        signal.signal(signal.SIGINT, lambda *_: None)
        os.killpg(0, signal.SIGINT)
    Path(folder, "go").touch()
    if event == "daemonize":
        assert added(session) == 3
    else:
        compiling.join()
    say(session.source)


def fork_descriptors(path):
    """Forks as often as it can during a compile, and while sessions lock the store."""

    def pipes_and_locks():
        targets = [os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir()]
        return {Path(t).name for t in targets if re.search(r"pipe:|/leases/|/lock$|\.db$", t)}

    def child():
        assert pipes_and_locks() == before, pipes_and_locks()

    before = pipes_and_locks()
    busy = threading.Thread(target=lambda: [added(artifactd.Session(path)) for _ in range(20)])
    busy.start()
    while busy.is_alive():
        join(start_child(child))
    say("done")


def fork_random(path):
    def draw(session):
        return session.run(None, {})[0].tobytes()

    def draw_in_child(session):
        reader, writer = os.pipe()
        join(start_child(lambda: os.write(writer, draw(session))))
        return os.read(reader, 100)

    free, seeded = artifactd.Session(path), artifactd.Session(path, seed=5)
    assert len({draw(free), draw_in_child(free), draw_in_child(free), draw(free)}) == 4
    assert draw(seeded) != draw_in_child(seeded) == draw(seeded)
    say("done")


def ignore_children(path):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    session = artifactd.Session(path)
    assert added(session) == 1
    say(session.source)


def fork_async(probe):
    session = artifactd.Session(probe)

    def run():
        session.run(None, {"flags": [0, 1]})

    def refused():
        try:
            run()
        except artifactd.Error as error:
            assert "fork; run it in a new process" in str(error), error
            say("refused")

    join(start_child(run))
    run()
    join(start_child(refused))


def side_effects():
    assert resource.getrlimit(resource.RLIMIT_NOFILE) == FILE_LIMIT
    reader, writer = os.pipe()
    os.close(reader)
    try:
        os.write(writer, b".")
    except BrokenPipeError:
        pass
    else:
        raise AssertionError("the write to a closed pipe succeeded")

    def crash():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler._sigsegv()

    assert os.WTERMSIG(os.waitpid(start_child(crash), 0)[1]) == signal.SIGSEGV
    say("unchanged")


globals()[sys.argv[1]](*sys.argv[2:])
