"""cases.py NAME: one test of tallyho.map and tallyho.Run."""

import contextlib
import datetime
import functools
import importlib
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from random import getrandbits

import tallyho

ROWS = [{"x": x} for x in range(6)]


@contextlib.contextmanager
def raises(kind, *words):
    caught = []
    try:
        yield caught
    except kind as error:
        assert all(word in str(error) for word in words), error
        caught.append(error)
    assert caught, f"no {kind}"


def values(run):
    return {each["item"]["x"]: each["record"]["y"] for each in run.records(passed=True)}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def noted(items):
    with open("calls", "a") as calls:
        calls.writelines(f"{item['x']}\n" for item in items)
    return [{"y": item["x"] ** 2} for item in items]


def does_only_what_is_new():
    for rows in (ROWS, ROWS, [{"x": 9}, *ROWS]):
        run = tallyho.map(noted, rows, out="runs/a", batch=4, rules=["record.y >= 0"])
        assert values(run) == {row["x"]: row["x"] ** 2 for row in rows}
    assert sorted(Path("calls").read_text().split()) == list("0123459")
    summary = tallyho.Run("runs/a").wait().summary
    assert (summary["status"], len(summary["tallies"])) == ("passed", 1), summary
    assert run.to_pandas()["record.y"].sum() == 136


SCRIPT = """
import dataclasses, enum, os, sys, numpy, tallyho
import helper

class Kind(enum.Enum):
    ONLY = 1

@dataclasses.dataclass
class Model:
    weights: numpy.ndarray
    key: object = lambda: 0
    words = {"a", "b", "c", "d"}

    def __call__(self, item):
        extra = int(os.environ["EXTRA"]) + (item.id in {"p", "q", "r"})
        return {"y": helper.scale(item["x"]) * self.weights.sum() + Kind.ONLY.value + extra + 0}

run = tallyho.map(Model(numpy.ones(3)), [{"x": 1}], out="run", **eval(sys.argv[1]))
print(*((each["record"]["y"], each["attempt"]) for each in run.records()))
"""


def a_changed_function_is_a_changed_program():
    def call(script, keywords="{}", extra="0"):
        Path("code/main.py").write_text(script)
        command = [sys.executable, "code/main.py", keywords]
        done = subprocess.run(
            command, env={**os.environ, "EXTRA": extra}, capture_output=True, text=True, check=False
        )
        return done.stdout.strip() or done.stderr

    Path("code").mkdir()
    Path("code/helper.py").write_text("def scale(x): return 2 * x")
    for same in (SCRIPT, SCRIPT, "# A comment.\n\n" + SCRIPT):
        assert (said := call(same)) == "(7.0, 1)", said
    for old, new in (("+ 0}", "+ 1}"), ("ones(3)", "ones(4)"), ("ONLY = 1", "ONLY = 2"), ('"d"', '"e"')):
        said = call(SCRIPT.replace(old, new))
        assert "the function has changed" in said and "redo='stale'" in said and "--redo" not in said, (
            new,
            said,
        )
    call(SCRIPT.replace("+ 0}", "+ 1}"), "{'dry_run': True, 'redo': 'stale'}")
    # Neither that nor the refusals have cost the run its function.
    subprocess.run(
        ["tallyho", "debug", "run", "1"], env={**os.environ, "EXTRA": "0", "TMPDIR": "."}, check=True
    )
    subprocess.run(["tallyho", "resume", "run"], env={**os.environ, "EXTRA": "0"}, check=True)
    assert "EXTRA" in (said := call(SCRIPT, extra="1")), said
    Path("code/helper.py").write_text("def scale(x): return 3 * x")
    assert "helper.py has changed" in (said := call(SCRIPT)), said
    assert (said := call(SCRIPT, "{'redo': 'stale'}")) == "(10.0, 2)", said
    assert (said := call(SCRIPT.replace("+ 0}", "+ 1}"), "{'keep_stale': True}")) == "(10.0, 2)", said


def failures_raise_with_the_run():
    def inverse(item):
        return {"y": 1 / (item["x"] or Path("mended").exists())}

    with raises(
        tallyho.Failed, "6/6 done, 1 failed", "item 1 failed: ZeroDivisionError", '1 / (item["x"]'
    ) as caught:
        tallyho.map(inverse, ROWS, out="run")
    assert len(caught[0].run.records(passed=True)) == 5
    assert tallyho.map(inverse, ROWS, out="run", check=False).summary["counts"]["failed"] == 1
    Path("mended").touch()
    assert values(tallyho.map(inverse, ROWS, out="run", redo="failed"))[0] == 1
    with raises(tallyho.Failed, "1 audit problem", "item 6"):
        tallyho.map(inverse, ROWS, out="run", rules="record.y > 0.21")


def takes_tables_flags_and_paths():
    import pandas

    Path("a.txt").write_text("abc")
    columns = {
        "x": [0.1 + 0.2, None],
        "n": [2**60 + 1, 2],
        "file": "a.txt",
        "day": pandas.Timestamp("2020-01-02"),
    }
    table = pandas.DataFrame(columns, index=pandas.Index(["née", "007"], name="id"))

    def seen(item):
        return {"y": [item.id, item["x"], item["n"], Path(item["file"]).read_text(), item["day"][:10]]}

    keywords = {
        "input": "file",
        "hash_inputs": True,
        "item_timeout": datetime.timedelta(minutes=5),
        "workers": 1,
    }
    assert tallyho.map(seen, table, out="run", limit=1, **keywords).summary["counts"]["pending"] == 1
    found = [each["record"]["y"] for each in tallyho.map(seen, table, out="run", **keywords).records()]
    assert found == [
        ["née", 0.1 + 0.2, 2**60 + 1, "abc", "2020-01-02"],
        ["007", None, 2, "abc", "2020-01-02"],
    ], found
    assert len(tallyho.map(seen, table.reset_index().set_index("id", drop=False), out="b").records()) == 2


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def a_function_works_in_a_worker_as_at_home():
    import numpy
    import pandas
    from numpy.random import normal

    def draw(items):
        (item,) = items
        Path(f"began-{os.getpid()}").touch()
        wait_until(lambda: len(list(Path().glob("began-*"))) == 2)
        big = fibonacci(90) if item["gap"] is None else None
        return pandas.DataFrame(
            [{"bits": getrandbits(50), "normal": normal(), "big": big, "day": item["day"]}]
        )

    day = numpy.datetime64("2020-01-02T03:04:05", "ns")
    rows = [{"gap": gap, "day": day} for gap in (float("nan"), 1)]
    for _ in range(2):
        table = tallyho.map(draw, rows, out=f"../{Path.cwd().name}/run", batch=1, workers=2).to_pandas()
        getrandbits(1), normal()
    assert table["record.bits"].is_unique and table["record.normal"].is_unique, table
    assert list(table["record.big"]) == [2880067194370816120, None]
    assert pandas.Timestamp(table["record.day"][0]) == day


def what_it_reaches_indirectly_is_watched():
    Path("conf").mkdir()
    for file in ("conf/a.yaml", "best.pt", "model.npz"):
        Path(file).write_text("1")
    Path("cached.py").write_text("import functools\n@functools.lru_cache\ndef gain(): return 2")
    from cached import gain

    settings = Path("conf/a.yaml")

    def function(_):
        return {
            "y": gain() * math.prod(int(Path(it).read_text()) for it in (settings, "best.pt", "model.npz"))
        }

    def call(**keywords):
        return values(tallyho.map(function, ROWS, out="run", **keywords))

    assert call()[0] == 2
    for file, old, new, result in (
        ("conf/a.yaml", "1", "5", 10),
        ("cached.py", "2", "30", 150),
        ("best.pt", "1", "2", 300),
        ("model.npz", "1", "3", 900),
    ):
        Path(file).write_text(Path(file).read_text().replace(old, new))
        with raises(tallyho.Error, f"{file} has changed"):
            call()
        assert call(redo="stale")[0] == result


CONF = """
import os
SCALE: int = 1
PARAMS = {"lr": 0.1}
DATA = None
SHIFT = 0
CACHE = {}
PROCESS = 0
PROCESS = os.getpid()
def use(data):
    global DATA
    DATA = data
"""
HELPER = """
import conf
conf.SHIFT = 100
def scaled(item):
    return {"y": conf.CACHE.setdefault(item["x"], item["x"] * conf.SCALE + conf.SHIFT)}
"""


def a_setting_that_workers_would_miss_is_refused():
    Path("conf.py").write_text(CONF)
    Path("helper.py").write_text(HELPER)
    importlib.invalidate_caches()
    conf, helper = map(importlib.import_module, ("conf", "helper"))
    for words, change in [
        ("conf.SCALE is 10", lambda: setattr(conf, "SCALE", 10)),
        ("conf.PARAMS is {'lr': 0.5}", lambda: conf.PARAMS.update(lr=0.5)),
        ("conf.DATA is", lambda: conf.use(Path("scans"))),
        ("conf.SCALE is 1", lambda: Path("conf.py").write_text(CONF.replace("int = 1", "int = 20"))),
    ]:
        change()
        with raises(tallyho.Error, words, "importlib.reload(conf)"):
            tallyho.map(helper.scaled, ROWS, out="run")
        for module in (conf, helper):
            importlib.reload(module)
    assert not any(Path().glob("run*"))

    # What an import sets, a filled cache and a value of each process's own are no cause.
    assert helper.scaled({"x": 2}) == {"y": 140}
    assert values(tallyho.map(helper.scaled, ROWS, out="run"))[2] == 140

    def sets_it_itself(item):
        conf.SCALE = 3
        return helper.scaled(item)

    conf.SCALE = 3
    assert values(tallyho.map(sets_it_itself, ROWS, out="other"))[2] == 106


GENERATOR = random.Random(1)


def bad_input_is_named():
    lock, generator = threading.Lock(), random.Random()
    for kind, words, function, rows, keywords in [
        (TypeError, "row 1 is a int", print, [1], {}),
        (TypeError, "the function comes first", ROWS, print, {}),
        (ValueError, "row 2 is not JSON", print, [{}, {"x": lock}], {}),
        (tallyho.Error, "cannot be sent to a worker", lambda item: lock, ROWS, {}),
        (tallyho.Error, "the same numbers", lambda item: generator.random(), ROWS, {}),
        (tallyho.Error, "the same numbers", lambda item: GENERATOR.random(), ROWS, {}),
        (ValueError, "no rows", print, [], {}),
        (tallyho.Error, "--retries", print, ROWS, {"retrys": 1}),
        (tallyho.Error, "record.y >", print, ROWS, {"rules": ["record.y >"]}),
    ]:
        with raises(kind, words):
            tallyho.map(function, rows, out="run", **keywords)
    assert not any(Path().glob("run*"))
    with raises(tallyho.Error, "nowhere"):
        tallyho.Run("nowhere").wait()


def held(item):
    Path(f"began-{os.getpid()}").touch()
    while item["x"] and not Path("go").exists():
        time.sleep(0.02)
    return {"y": item["x"]}


def interrupted(**keywords):
    """Calls map, and interrupts only this process once an item has begun."""

    def interrupt():
        wait_until(lambda: any(Path().glob("began-*")))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with raises(KeyboardInterrupt):
        tallyho.map(held, ROWS, out="held", **keywords)
    return tallyho.Run("held")


def interrupting_stops_the_run():
    summary = interrupted().summary
    assert (summary["state"], summary["stop_reason"], summary["counts"]["failed"]) == (
        "stopped",
        "signal",
        0,
    ), summary
    assert not any(Path("/proc", file.name[6:]).exists() for file in Path().glob("began-*"))
    Path("go").touch()
    assert len(values(tallyho.map(held, ROWS, out="held"))) == 6


def a_live_run_keeps_its_function():
    first = threading.Thread(target=lambda: tallyho.map(held, ROWS, out="held"))
    first.start()
    try:
        wait_until(lambda: any(Path().glob("began-*")))
        with raises(tallyho.Error, "still at work with another function"):
            tallyho.map(lambda item: {"y": -1}, ROWS, out="held")
    finally:
        Path("go").touch()
    first.join()
    assert values(tallyho.Run("held").wait()) == {x: x for x in range(6)}


def through_slurm():
    def where(item):
        return {"y": os.environ["SLURM_JOB_ID"]}

    slurm = {"nodes": 1, "time": "5m"}
    first = values(tallyho.map(where, ROWS, out="run", slurm=slurm, device="cpu", wait=False).wait())
    second = values(tallyho.map(where, [*ROWS, {"x": 9}], out="run", slurm=slurm, device="cpu"))
    assert len(first) == 6 and second == {**first, 9: second[9]} and second[9] != first[0], second
    # Slurm would refuse this job, so only a call that needs none can pass.
    unfit = {"out": "run", "slurm": {"partition": "nowhere"}}
    assert values(tallyho.map(where, [*ROWS, {"x": 9}], **unfit)) == second
    with raises(tallyho.Error, "partition"):
        tallyho.map(where, [*ROWS, {"x": 9}, {"x": 10}], **unfit)
    summary = interrupted(slurm=slurm, device="cpu").wait(check=False).summary
    assert (summary["stop_reason"], summary["counts"]["failed"]) == ("cancelled", 0), summary


MODEL = """
class Embedder:
    def __init__(self):
        self.model = numpy.random.default_rng(1).normal(size=(6, 4))

    def __call__(self, items):
        return [{"y": vector} for vector in self.model[[item["x"] for item in items]]]

for out, function in [("class", Embedder), ("instance", Embedder())]:
    table = tallyho.map(function, rows, out=out, batch=4).to_pandas()
    assert (numpy.stack(table["record.y"]) == Embedder().model).all() and table["attempt"].max() == 1
"""


def in_a_notebook():
    from jupyter_client.manager import KernelManager

    @contextlib.contextmanager
    def kernel():
        manager = KernelManager(transport="ipc", ip=os.path.abspath("kernel"))
        manager.start_kernel()
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(timeout=120)

        def cell(code):
            shown = []
            reply = client.execute_interactive(
                code, timeout=300, output_hook=lambda it: shown.append(it["content"].get("text", ""))
            )
            return reply["content"].get("ename", "ok"), "".join(shown), reply["content"].get("evalue")

        try:
            cell(f"import numpy, pathlib, time, tallyho\nrows, gain = {ROWS}, 3")
            yield manager, cell
        finally:
            manager.shutdown_kernel(now=True)

    scale = "tallyho.map(lambda item: {'y': gain * item['x']}, rows, out='lambda')"
    # The second kernel finds all done.
    for _ in range(2):
        with kernel() as (_, cell):
            for code in (scale, MODEL, "\n\n" + MODEL):
                said = cell(code)
                assert said[0] == "ok" and "\rfinished: 6/6 done" in said[1], said
    assert values(tallyho.Run("lambda")) == {x: 3 * x for x in range(6)}
    with kernel() as (manager, cell):
        assert "program-changed" in cell(f"gain = 4\n{scale}")[2]
        threading.Thread(
            target=lambda: (wait_until(Path("began").exists), manager.interrupt_kernel())
        ).start()
        said = cell(
            "tallyho.map(lambda item: (pathlib.Path('began').touch(), time.sleep(600)), rows, out='held')"
        )
        assert said[0] == "KeyboardInterrupt" and tallyho.Run("held").summary["state"] == "stopped", said


if __name__ == "__main__":
    globals()[sys.argv[1]]()
