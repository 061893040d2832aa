"""Checks compilations one after another or in worker processes. The results come in the same order either way."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from hlolint.api import Context
from hlolint.dump import Compilation, Problem
from hlolint.engine.checking import CheckedPrograms, Checker
from hlolint.engine.registry import load_rules
from hlolint.engine.settings import Settings

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_BYTES_WORTH_A_WORKER = 2 << 20
_BYTES_WORTH_DIVIDING = 1 << 19
_BYTES_PER_PROGRAM = 20_000
"""What a program costs beyond its size."""
_MOST_WORKERS = 8
_BYTES_IN_FLIGHT = 1 << 30

_checker: Checker


@contextmanager
def _without_automatic_gc() -> Iterator[None]:
    """The IR is millions of objects that all die together, so the collector would only walk them again and again."""
    is_paused = gc.isenabled() and threading.active_count() == 1  # the switch is shared by all threads
    if is_paused:
        gc.disable()
    try:
        yield
    finally:
        if is_paused:
            gc.enable()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _worker_count(compilations: Sequence[Compilation], jobs: int | None) -> int:
    if jobs is not None or len(compilations) < 2:
        return min(jobs or 1, len(compilations))
    weights = [compilation.weight + _BYTES_PER_PROGRAM for compilation in compilations]
    worthwhile = 1 + (sum(weights) - max(weights)) // _BYTES_WORTH_A_WORKER
    return min(_cores(), worthwhile, len(compilations), _MOST_WORKERS, max(_BYTES_IN_FLIGHT // max(weights), 1))


def _worth_dividing(compilations: Sequence[Compilation], checker: Checker, jobs: int | None) -> Compilation | None:
    """The one whose heavy rules get a worker. Both processes read its first and last stage."""
    if (jobs or _cores()) < 2 or not checker.has_heavy_and_light_rules:
        return None
    large = (one for one in compilations if _BYTES_WORTH_DIVIDING <= one.weight <= _BYTES_IN_FLIGHT // 2)
    return max((one for one in large if one.has_kind("pass")), key=lambda one: one.weight, default=None)


def check_all(
    compilations: Sequence[Compilation], checker: Checker, settings: Settings, context: Context
) -> Iterator[CheckedPrograms]:
    workers = _worker_count(compilations, settings.jobs)
    if workers > 1:
        yield from _check_in_workers(compilations, workers, settings, context)
        return
    divided = _worth_dividing(compilations, checker, settings.jobs)
    with _without_automatic_gc(), ExitStack() as stack:
        heavy_part = divided and stack.enter_context(_heavy_rules_in_worker(divided, settings, context))
        for index, compilation in enumerate(compilations):
            if index:
                gc.collect(0)  # releases the program before: with the collector off, all of it is still young
            if heavy_part and compilation is divided:
                yield checker.joined(checker.check(compilation, heavy=False), heavy_part())
            else:
                yield checker.check(compilation)


@contextmanager
def _heavy_rules_in_worker(
    compilation: Compilation, settings: Settings, context: Context
) -> Iterator[Callable[[], CheckedPrograms]]:
    """Gives a function that waits for the result. A pool would take longer to start, and needs semaphores."""
    from multiprocessing import Pipe, Process

    receiver, sender = Pipe(duplex=False)
    worker = Process(target=_send_heavy_part, args=(sender, compilation, settings, context))

    def result() -> CheckedPrograms:
        try:
            return receiver.recv()  # type: ignore[no-any-return]
        except EOFError:
            return _died(compilation, "before it had checked this program")

    with receiver:
        with sender:
            worker.start()
        try:
            yield result
        finally:
            worker.terminate()


def _send_heavy_part(sender: "Connection", compilation: Compilation, settings: Settings, context: Context) -> None:
    _start_worker(settings, context)
    checked = _checker.check(compilation, heavy=True)
    sys.stderr.flush()  # the parent ends this process as soon as it has the result
    sender.send(checked)


def _died(compilation: Compilation, when: str) -> CheckedPrograms:
    checked = CheckedPrograms()
    message = f"a worker died, perhaps out of memory, {when}; try --jobs 1"
    checked.errors[Problem(compilation.files[0].name, None, message)] = None
    return checked


def _check_in_workers(
    compilations: Sequence[Compilation], workers: int, settings: Settings, context: Context
) -> Iterator[CheckedPrograms]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(settings, context))
    others = set(multiprocessing.active_children())
    done = 0
    try:
        for checked in pool.map(_check_in_worker, compilations, chunksize=1 + len(compilations) // (workers * 16)):
            done += 1
            yield checked
    except BrokenProcessPool:
        yield _died(compilations[done], f"with {len(compilations) - done} programs left")
    finally:
        if done < len(compilations):
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
        pool.shutdown(cancel_futures=True)


def _start_worker(settings: Settings, context: Context) -> None:
    import signal

    global _checker
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the run
    sys.stdout = sys.stderr  # a plug-in's print() must not land in the parent's report
    _checker = Checker(load_rules(settings.rule_paths).selected(settings), settings, context, is_in_worker=True)
    gc.disable()


def _end_with_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep its output pipes open."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _check_in_worker(compilation: Compilation) -> CheckedPrograms:
    gc.collect(0)
    return _checker.check(compilation)
