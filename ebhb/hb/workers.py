"""Runs jobs in forked processes, for work that holds the GIL and cannot be pickled."""

import _thread
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, MutableSequence, Sequence
from concurrent import futures
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection, wait

from ..errors import ConvergenceError

#: Calls its argument at each step. It may catch Ctrl-C and return what it has.
type Job[T] = Callable[[Callable[[], None]], T]

_POLL_SECONDS = 0.1


def run_jobs[T](
    jobs: Sequence[Job[T]],
    cores: int,
    show: Callable[[int], None],
    cut_short: Callable[[T], bool] = lambda _: False,
) -> list[T | None]:
    """Return each job's result, or None for one that Ctrl-C kept from giving any.

    `show` is told the number of steps made, and `cut_short` recognises an interrupted result.
    """
    # Forking is safe only on Linux. Another thread or a daemon is part of a pool already.
    pooled = (
        threading.current_thread() is not threading.main_thread()
        or multiprocessing.current_process().daemon
    )
    workers = min(cores, len(jobs)) if sys.platform == "linux" and not pooled else 1

    def in_turn(numbers: Sequence[int], tick: Callable[[], None]) -> dict[int, T]:
        done = {}
        with suppress(KeyboardInterrupt):
            for number in numbers:
                done[number] = jobs[number](tick)
                if cut_short(done[number]):
                    break
        return done

    if workers > 1:
        done = _forked(in_turn, [range(k, len(jobs), workers) for k in range(workers)], show)
    else:
        steps = count(1)
        done = in_turn(range(len(jobs)), lambda: show(next(steps)))
    return [done.get(number) for number in range(len(jobs))]


def _forked(run: Callable[..., dict], shares: list[range], show: Callable[[int], None]) -> dict:
    context = multiprocessing.get_context("fork")
    counts = context.RawArray("q", len(shares))
    stopped, stop = context.Pipe(duplex=False)
    workers, receivers = [], []
    # Threads receive, since Ctrl-C in the middle of a message would spoil the pipe.
    with futures.ThreadPoolExecutor(len(shares)) as pool:
        try:
            for index, share in enumerate(shares):
                receiver, sender = context.Pipe(duplex=False)
                arguments = (run, share, counts, index, sender, stopped)
                worker = context.Process(target=_work, args=arguments, daemon=True)
                with sender, warnings.catch_warnings():
                    # The other threads are idle BLAS pools, which the child does not use.
                    warnings.simplefilter("ignore", DeprecationWarning)
                    worker.start()
                workers.append(worker)
                receivers.append(receiver)
            results = [pool.submit(_received, x) for x in receivers]
            try:
                while (state := futures.wait(results, _POLL_SECONDS)).not_done:
                    for result in state.done:
                        result.result()  # One failure ends the run.
                    show(sum(counts))
            except KeyboardInterrupt:
                stop.send(None)
            return {number: x for result in results for number, x in result.result().items()}
        finally:
            for worker in workers:
                worker.kill()
                worker.join()
            stop.close()
            stopped.close()


def _received(receiver: Connection) -> dict:
    try:
        with receiver:
            result = receiver.recv()
    except (EOFError, OSError):
        raise ConvergenceError(
            "A sampler's process was stopped, perhaps for lack of memory. Try cores=1."
        ) from None
    if isinstance(result, Exception):
        raise result
    return result


def _work(
    run: Callable[..., dict],
    share: range,
    counts: MutableSequence[int],
    index: int,
    sender: Connection,
    stopped: Connection,
) -> None:
    # Ctrl-C may or may not reach a child, so it acts only on its parent's word, and so just once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.default_int_handler)

    def tick() -> None:
        counts[index] += 1

    result: dict | Exception = {}
    with suppress(KeyboardInterrupt):
        threading.Thread(target=_watch, args=(stopped,), daemon=True).start()
        try:
            result = run(share, tick)
        except Exception as error:
            result = error
        signal.signal(signal.SIGUSR1, lambda *_: None)
    sender.send(result)


def _watch(stopped: Connection) -> None:
    """Interrupt this process when its parent says so, and end it when its parent ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if parent.sentinel not in wait([stopped, parent.sentinel]):
        _thread.interrupt_main(signal.SIGUSR1)
    parent.join()
    os._exit(1)
