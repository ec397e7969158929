import multiprocessing
import os
import signal
import time

from cudnn_compat._tools.workers import Lost, run_in_workers


def misbehave(task):
    if task == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if task == "exit":
        os._exit(3)
    if task == "hang":
        time.sleep(600)
    return task, os.getpid()


def run(tasks, jobs=1, timeout=120):
    return run_in_workers(misbehave, tasks, jobs, timeout, lambda result: result[0] == "spoil")


def test_a_worker_is_kept_until_it_is_lost_or_spoiled():
    results = dict(run(["first", "spoil", "second", "crash", "exit", "third"]))
    assert results["first"][1] == results["spoil"][1] != results["second"][1] != results["third"][1]
    assert results["crash"] == Lost("the process ended with SIGKILL")
    assert results["exit"] == Lost("the process ended with status 3")


def test_a_task_that_hangs_is_given_up():
    assert dict(run(["hang"], timeout=1)) == {"hang": Lost("it did not finish in 1 s")}


def test_tasks_run_side_by_side_and_no_worker_outlives_the_run():
    before, results = multiprocessing.active_children(), run(["hang", "quick"], jobs=2)
    assert next(results)[0] == "quick"
    results.close()
    assert multiprocessing.active_children() == before
