"""Hangs, forks inside initializers, CUDA after a fork, and what only looks like them."""

import pytest

from harness import PYTHON, from_conda, passes_through, wait_until
from test_cases import CASES, build_case

QUICK = ["--hang-timeout", "400ms"]
every_way = pytest.mark.parametrize("how", ["run", "attach", "inspect"])
traced = pytest.mark.parametrize("how", ["run", "attach"])


@every_way
@pytest.mark.parametrize("scenario,waits", [
    ("lock_order", ["mutex", "mutex"]), ("relock", ["mutex"]), ("join_holding", ["join", "mutex"]),
    ("rwlock_order", ["mutex", "rwlock"]), ("once_order", ["mutex", "once"]), ("guard_order", ["guard", "mutex"]),
    ("loader_order", ["loader", "mutex"])])
def test_deadlock(lab, hangs, how, scenario, waits):
    report = lab.trace_hang(how, [hangs, scenario], "deadlock", QUICK)
    blocked = report.only("deadlock")["blocked"]
    assert sorted(thread["waits_for"] for thread in blocked) == waits
    assert {thread["owner"] for thread in blocked} == {thread["tid"] for thread in blocked}
    assert how == "run" or report.tool_status == 1


def test_the_chain_is_numbered_and_idle_threads_fold(lab, hangs):
    report = lab.trace_hang("inspect", [hangs, "lock_order"], "deadlock", QUICK)
    assert "  1. Thread " in report.text and "  2. Thread " in report.text and "(`second`) held by thread" in report.text
    assert "2 other threads in idle" in report.text


@every_way
@pytest.mark.parametrize("scenario,waiter,owner", [
    ("child_mutex", "lock_first", "hold_first"), ("child_rwlock", "write_table", None),
    ("child_guard", "use_slow_static", "never_ready"), ("child_pool", "pool_use", "pool_worker")])
def test_hung_child(lab, hangs, how, scenario, waiter, owner):
    report = lab.trace_hang(how, [hangs, scenario], "fork-deadlock", QUICK)
    finding, = [finding for finding in report.findings if finding["kind"] != "fork-in-init"]
    assert finding["kind"] == "fork-deadlock" and passes_through(finding["blocked"][0]["stack"], waiter)
    if how != "inspect":
        assert passes_through(finding["stack"], "fork", "fork_and_wait", scenario)
        assert not owner or passes_through(finding["owner_stack"], owner)


@every_way
@pytest.mark.parametrize("scenario,handler", [("prepare_blocks", "lock_first"), ("prepare_spins", "spin_handler"),
                                              ("child_handler_spins", "spin_handler")])
def test_hung_fork_handler(lab, hangs, how, scenario, handler):
    finding = lab.trace_hang(how, [hangs, scenario], "fork-deadlock", QUICK).only("fork-deadlock")
    assert passes_through(finding["blocked"][0]["stack"], handler, "fork", scenario)


def test_attach_to_what_already_hangs(lab, hangs):
    target = lab.start_ready(hangs, "child_mutex")
    target.send_line()
    wait_until(lambda: lab.start_tool("inspect", *QUICK, target.pid).wait() == 1, "the hang")
    tracer = lab.start_tool("attach", *QUICK, target.pid)
    tracer.await_text(tracer.out, "fork-deadlock")
    assert tracer.interrupt() == 1


def spinning_search(lab):
    build_case("fork-openmp-in-child", lab.directory)
    source = lab.directory / "search.c"
    source.write_text(source.read_text().replace("num_threads(3)", "num_threads(2)"))
    assert lab.start("gcc", "-g", "-fopenmp", source, "-o", "search").wait() == 0
    return "./search"


def test_child_that_spins_in_openmp(lab):
    finding = lab.trace_hang("run", [spinning_search(lab)], "fork-deadlock", QUICK, {"GOMP_SPINCOUNT": "infinite"}).only("fork-deadlock")
    assert "libgomp" in finding["library"] and passes_through(finding["spawn_stack"], "pthread_create", "score_all")


@traced
def test_fork_crash(lab, hangs, how):
    finding = lab.trace(how, [hangs, "child_crash"]).only("fork-crash")
    assert finding["library"].endswith("libpool.so") and passes_through(finding["stack"], "pool_crash")
    assert passes_through(finding["fork_stack"], "fork", "child_crash") and passes_through(finding["spawn_stack"], "pool_start")


@traced
@pytest.mark.parametrize("scenario,words", [
    ("fork_in_own_once", "forks inside the once routine of `once`"), ("fork_in_own_static", "forks inside a static local"),
    ("fork_in_constructor", "forks inside the constructors of libplugin.so"), ("fork_during_once", "runs the once routine"),
    ("fork_during_constructor", "runs the constructors of libplugin.so")])
def test_fork_in_init(lab, hangs, how, scenario, words):
    report = lab.trace(how, [hangs, scenario])
    finding = report.only("fork-in-init")
    assert words in finding["message"] and passes_through(finding["stack"], "fork", "forking_routine")
    assert (report.status, report.tool_status) == (0, 0)


def assert_not_hung(lab, how, argv, options):
    """The program idles for a second or two, or for IDLE_SECONDS. Only `inspect` could come too late for that."""
    if how == "inspect":
        target, inspector = lab.begin(how, argv, options, {"IDLE_SECONDS": 1000})
        assert (inspector.wait(), inspector.report().kinds) == (0, [])
        assert inspector.report().of_type("thread") and not target.has_ended()
    else:
        report = lab.trace(how, argv, options)
        assert (report.status, report.tool_status, report.kinds) == (0, 0, [])


@every_way
@pytest.mark.parametrize("scenario", ["slow_holder", "idle_child", "idle_child_with_own_pool", "idle_pool", "shared_mutex", "forks_all_day"])
def test_slow_or_idle_is_not_hung(lab, hangs, how, scenario):
    assert_not_hung(lab, how, [hangs, scenario], ["--hang-timeout", "200ms"])


@traced
@pytest.mark.parametrize("scenario", ["fork_in_once_alone", "spawn_in_once", "unrelated_crash"])
def test_look_alikes(lab, hangs, how, scenario):
    report = lab.trace(how, [hangs, scenario])
    assert (report.status, report.kinds) == (0, ["crash"] if scenario == "unrelated_crash" else [])


@every_way
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(lab, how, method):
    script = f"""
import multiprocessing, os, time
print("ready", flush=True)
input()
with multiprocessing.get_context("{method}").Pool(2, maxtasksperchild=2) as pool:
    assert pool.map(abs, range(-8, 0), 1) == list(range(8, 0, -1))
    time.sleep(float(os.environ.get("IDLE_SECONDS", 1.5)))
"""
    assert_not_hung(lab, how, [PYTHON, "-c", script], QUICK)


@traced
@pytest.mark.parametrize("link", ["{0}/libcudart_static.a -ldl -lrt", "{0}/libcudart.so.13 -Wl,-rpath,{0}"], ids=["static", "shared"])
def test_nvidias_runtime(lab, build, how, link):
    program = build("cuda_user.c", link.format(from_conda("cuda") / "lib"))
    for scenario, call in [("set_device_first", "cudaSetDevice"), ("other_call_first", "cudaGetDevice")]:
        finding = lab.trace(how, [program, scenario]).only("cuda-after-fork")
        assert passes_through(finding["stack"], "cudaSetDevice", "worker")
        assert passes_through(finding["init_stack"], call, scenario) and passes_through(finding["fork_stack"], "fork", scenario)
    assert lab.trace(how, [program, "fork_first"]).kinds == lab.trace(how, [program, "only_asks_first"]).kinds == []


@pytest.fixture(scope="module")
def call_once(build):
    return build("call_once.cc", "-stdlib=libc++", "clang++")


@traced
def test_fork_inside_libcxxs_call_once(lab, call_once, how):
    assert "forks inside the once routine of `flag`" in lab.trace(how, [call_once, "forks"]).only("fork-in-init")["message"]


@every_way
def test_deadlock_through_libcxxs_call_once(lab, call_once, how):
    blocked = lab.trace_hang(how, [call_once, "both_orders"], "deadlock", QUICK).only("deadlock")["blocked"]
    assert sorted(thread["waits_for"] for thread in blocked) == ["mutex", "once"]
    assert {thread["owner"] for thread in blocked} == {thread["tid"] for thread in blocked}


@pytest.mark.parametrize("name,allowed", [("clean-child-waits-on-event", []), ("clean-waits-for-a-signal", ["possible-hang"])])
def test_inspect_wants_proof_too(lab, name, allowed):
    build_case(name, lab.directory)
    report = lab.trace("inspect", CASES[name]["run"], QUICK)
    assert (report.tool_status, report.kinds) == (0, allowed)


def test_a_fork_beside_busy_threads_has_no_blind_spot(lab, busy):
    assert lab.trace("run", [busy, "forks_among_threads"]).summary["blind_spots"] == []
