"""Kills, full disks and rivals for one cache, with real processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import onnx
import pytest

import tensorkiln
from tensorkiln.caching import store
from tests.support import Net, assert_close, normal

KILLED_AT_A_STEP = """
import os, signal, sys, tensorkiln
model, left = tensorkiln.load(sys.argv[1]), int(sys.argv[3])

def count(event, _):
    global left
    if event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"):
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
model.save(sys.argv[2])
"""
SAVING_IN_TURNS = """
import sys, tensorkiln
for model in [tensorkiln.load(name) for name in sys.argv[1]] * 40:
    model.save("saved")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With awkward names, and the models 1.onnx and 2.onnx."""
    (home := tmp_path / "à b; $c 'd'").mkdir()
    for name in ("TENSORKILN_CACHE", "TMPDIR"):
        (home / f"{name} é").mkdir()
        monkeypatch.setenv(name, str(home / f"{name} é"))
    monkeypatch.chdir(home)
    for seed in (1, 2):
        net = Net()
        onnx.save(
            net.model(net.MatMul(net.input(normal(2, 300)), normal(300, 300 + seed))),
            f"{seed}.onnx",
        )
    return home


def version_in(path):
    (result,) = tensorkiln.load(path)(normal(2, 300)).values()
    assert_close([result], [normal(2, 300) @ normal(300, result.shape[1])])
    return result.shape[1] - 300


def compiling(source, **settings):
    command = [sys.executable, "-m", "tensorkiln", "compile", source, "-o", "saved é"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **settings)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["m", "other"])
def test_a_kill_at_any_step_of_a_save_leaves_one_whole_model(folder, name):
    """The next save then finds nothing in its way, and leaves nothing behind."""
    old = tensorkiln.compile("1.onnx", name="m")
    tensorkiln.compile("2.onnx", name=name).save("new")
    seen, status = [], -signal.SIGKILL
    while status:
        assert status == -signal.SIGKILL
        old.save("saved")
        (folder / "saved/notes").write_text("mine")
        assert version_in("saved") == 1 and len(list((folder / "saved").iterdir())) == 8
        step = str(len(seen) + 1)
        status = subprocess.call([sys.executable, "-c", KILLED_AT_A_STEP, "new", "saved", step])
        seen.append(version_in("saved"))
        assert (folder / "saved/notes").read_text() == "mine"
    assert seen == sorted(seen) and min(seen.count(1), seen.count(2)) > 5


@pytest.mark.thorough
def test_loads_that_race_two_savers_give_whole_models(folder):
    for number in "12":
        tensorkiln.compile(f"{number}.onnx", name="m").save(number)
    shutil.copytree("1", "saved")
    savers = [subprocess.Popen([sys.executable, "-c", SAVING_IN_TURNS, x]) for x in ("12", "21")]
    seen = set()
    while any(each.poll() is None for each in savers):
        seen.add(version_in("saved"))
    assert seen == {1, 2} and [each.returncode for each in savers] == [0, 0]


@pytest.mark.thorough
def test_a_kill_while_the_c_compiler_writes_leaves_nothing_to_load(folder):
    tensorkiln.compile("1.onnx").save("saved é")
    mark = folder / "killed"
    (folder / "cc").write_text(
        '#!/bin/sh\ncase "$*" in *-shared*) [ -e "$MARK" ] || '
        '{ touch "$MARK"; echo half > tk-product.bin; kill -9 $PPID; exit; };; esac\nexec cc "$@"\n'
    )
    (folder / "cc").chmod(0o755)
    environment = os.environ | {"CC": str(folder / "cc"), "MARK": str(mark)}
    assert compiling("2.onnx", env=environment).wait() == -signal.SIGKILL
    assert version_in("saved é") == 1
    assert compiling("2.onnx", env=environment).wait() == 0 and version_in("saved é") == 2


@pytest.mark.parametrize("room", [100, 200_000])
@pytest.mark.thorough
def test_a_full_disk_is_explained_and_loses_nothing(folder, room):
    tensorkiln.compile("1.onnx").save("saved é")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    process = compiling("2.onnx", preexec_fn=limit)
    said = process.communicate()[1]
    assert process.returncode == 1 and said.startswith("error: cannot") and "space" in said
    assert version_in("saved é") == 1 and not list(folder.glob("saved é/.*"))


@pytest.mark.thorough
def test_a_mounted_volume_takes_a_model_and_a_full_cache_costs_only_time(folder):
    mounting = 'mount -t tmpfs none "saved é" && mount -t tmpfs -o size=4k none "$TENSORKILN_CACHE"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    (folder / "saved é").mkdir()
    if not shutil.which("unshare") or subprocess.call([*mounted, mounting]):
        pytest.skip("this system gives no private mounts")
    work = '"$0" -m tensorkiln compile 2.onnx -o "saved é" && cp -r "saved é" copy'
    subprocess.run([*mounted, f"{mounting} && {work}", sys.executable], check=True)
    assert version_in("copy") == 2


@pytest.mark.thorough
def test_processes_that_compile_the_same_model_to_one_place_all_succeed(folder):
    processes = [compiling("2.onnx") for _ in range(3)]
    assert [each.communicate()[1] for each in processes] == [""] * 3
    assert version_in("saved é") == 2 and len(list(folder.glob("*CACHE*/libraries/*"))) == 2


@pytest.mark.thorough
def test_the_cache_drops_what_was_used_longest_ago_and_can_be_cleared(folder, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_MB", "1")
    keys, libraries = [store.key_of(at, {}) for at in range(4)], store.cache_folder() / "libraries"
    for age, key in enumerate(keys[:3]):
        store.keep(key, [bytes(300_000)])
        os.utime(libraries / key, (age, age))
    (libraries / "notes").touch()
    assert store.fetch(keys[0])
    store.keep(keys[3], [bytes(300_000)])
    assert [bool(store.fetch(key)) for key in keys] == [True, False, True, True]
    (libraries / keys[0]).replace(libraries / keys[1])
    assert store.fetch(keys[1]) is None
    subprocess.run([sys.executable, "-m", "tensorkiln", "cache", "--clear"], check=True)
    assert [path.name for path in libraries.iterdir()] == ["notes"]


def test_the_key_covers_what_changes_a_library(folder, monkeypatch):
    def count_after(source="1.onnx", **options):
        tensorkiln.compile(source, **{"name": "m", "target": "generic", **options})
        return len(list(folder.glob("*CACHE*/libraries/*")))

    counts = [count_after(), count_after(), count_after(name="n"), count_after(embed_weights=True)]
    proto = onnx.load("1.onnx")
    proto.graph.initializer[0].raw_data = normal(300, 301, seed=1).tobytes()
    counts += [count_after(proto), count_after(proto, embed_weights=True)]
    for variable, value in {"CC": "cc -DOTHER", "CPATH": "/nowhere"}.items():
        monkeypatch.setenv(variable, value)
        counts.append(count_after())
    assert counts == [1, 1, 2, 3, 3, 4, 5, 6]
