"""Runs chains in forked processes, for a density that holds the GIL and cannot be pickled."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, MutableSequence, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait

import numpy as np
from threadpoolctl import threadpool_limits

from ..errors import ConvergenceError
from ..progress import progress
from .draws import Draws, Settings, finished

#: Samples one chain, and calls its second argument at each draw, tuning included.
type Sampler = Callable[[Settings, Callable[[], None]], Draws]

_POLL_SECONDS = 0.1


def run_chains(sample: Sampler, settings: Settings, steps: int) -> Draws:
    """Sample each chain from a seed of its own, so that the number of cores does not matter.

    Each makes `steps` draws in all. Ctrl-C returns the draws made so far.
    """
    seeds = np.random.SeedSequence(settings.seed).generate_state(settings.chains)
    chains = [replace(settings, chains=1, cores=1, seed=int(x), progressbar=False) for x in seeds]
    # Forking is safe only on Linux, and a daemon, such as a pool's worker, may have no children.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    workers = min(settings.cores, settings.chains) if forks else 1
    with (
        progress("Sampling", settings.chains * steps, settings.progressbar) as show,
        threadpool_limits(1),
    ):
        if workers > 1:
            shares = np.array_split(np.arange(len(chains)), workers)
            done = _forked(sample, [[chains[k] for k in share] for share in shares], show)
        else:
            counter = iter(range(1, sys.maxsize))
            done = _in_turn(sample, chains, lambda: show(next(counter)))
    return _joined(done, settings)


def _in_turn(sample: Sampler, chains: Sequence[Settings], tick: Callable[[], None]) -> list[Draws]:
    done: list[Draws] = []
    try:
        for chain in chains:
            done.append(sample(chain, tick))
            if done[-1].interrupted:
                break
    except KeyboardInterrupt:
        pass
    return done


def _forked(
    sample: Sampler, shares: list[list[Settings]], show: Callable[[int], None]
) -> list[Draws]:
    context = multiprocessing.get_context("fork")
    counts = context.RawArray("q", len(shares))
    results: dict[Connection, list[Draws] | Exception] = {}
    workers = {}
    try:
        for index, share in enumerate(shares):
            receiver, sender = context.Pipe(duplex=False)
            arguments = (sample, share, counts, index, sender, os.getpid())
            worker = context.Process(target=_work, args=arguments, daemon=True)
            with warnings.catch_warnings():
                # The other threads are idle BLAS pools, which the child does not use.
                warnings.simplefilter("ignore", DeprecationWarning)
                worker.start()
            workers[receiver] = worker
            sender.close()
        try:
            _collect(list(workers), results, lambda: show(sum(counts)))
        except KeyboardInterrupt:
            for worker in workers.values():
                if worker.is_alive() and worker.pid is not None:
                    os.kill(worker.pid, signal.SIGUSR1)
            _collect(list(workers), results, lambda: None)
    finally:
        for receiver, worker in workers.items():
            worker.kill()
            worker.join()
            receiver.close()
    done: list[Draws] = []
    for result in (results[receiver] for receiver in workers):
        if isinstance(result, Exception):
            raise result
        done += result
    return done


def _collect(receivers: list, results: dict, show: Callable[[], None]) -> None:
    while waiting := [x for x in receivers if x not in results]:
        ready = wait(waiting, _POLL_SECONDS)
        for receiver in (x for x in waiting if x in ready):
            try:
                results[receiver] = receiver.recv()
            except EOFError:
                results[receiver] = ConvergenceError(
                    "A chain's process was stopped, perhaps for lack of memory. Try cores=1."
                )
        show()


def _work(
    sample: Sampler,
    chains: Sequence[Settings],
    counts: MutableSequence[int],
    index: int,
    sender: Connection,
    parent: int,
) -> None:
    # Ctrl-C may or may not reach a child, so it acts only on its parent's word, and so just once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.default_int_handler)

    def tick() -> None:
        counts[index] += 1
        if os.getppid() != parent:
            os._exit(1)

    result: list[Draws] | Exception
    try:
        result = _in_turn(sample, chains, tick)
    except Exception as error:
        result = error
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    sender.send(result)


def _joined(done: Sequence[Draws], settings: Settings) -> Draws:
    if not done:
        raise KeyboardInterrupt
    size = (len(done), settings.draws)
    positions = np.full((*size, done[0].positions.shape[-1]), np.nan)
    stats = {name: np.zeros(size, x.dtype) for name, x in done[0].stats.items()}
    for chain, draws in enumerate(done):
        length = draws.positions.shape[1]
        positions[chain, :length] = draws.positions[0]
        for name, values in draws.stats.items():
            stats[name][chain, :length] = values[0]
    return finished(positions, stats, settings, done[0].kernel)
