"""A process that trains a sweep's runs, one after another. It ends the moment that its parent does."""

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tensorlite import shell
from tensorlite.errors import DivergedError
from tensorlite.experiments.trials import RUNGS, Trial
from tensorlite.parallel.launcher import LAUNCHER_VARIABLES
from tensorlite.training.start.resuming import Start, settle

if TYPE_CHECKING:
    from tensorlite.store.metrics import Metrics
    from tensorlite.training.listeners.recording import Scorer
    from tensorlite.training.run import Run

# Ctrl-C reaches every process of the terminal. A worker heeds it only while it trains, and otherwise waits to be told.
PROGRAM = f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import {__name__} as w; w.serve()"


class Assignment(NamedTuple):
    trial: Trial
    threads: int
    folder: Path | None  # of the run to go on with
    share: float  # of its length, at which to pause


class Worker:
    """The parent's end. An answer is None, or the reason why the run failed."""

    def __init__(self) -> None:
        ranks = {name for pair in LAUNCHER_VARIABLES for name in pair}  # tasks share out a sweep, not each of its runs
        environment = {name: value for name, value in os.environ.items() if name not in ranks}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-P", "-c", PROGRAM]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._reader = ThreadPoolExecutor(1)

    def begin(self, order: Assignment) -> Future[str | None]:
        self._send(order)
        return self._reader.submit(self._answer)

    def ask_to_stop(self) -> None:
        self._send(None)

    def close(self) -> None:
        self.process.kill()
        self._reader.shutdown()
        with contextlib.suppress(OSError), self.process:
            pass

    def _send(self, message: Assignment | None) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):  # the answer tells that it has died
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def _answer(self) -> str | None:
        assert self.process.stdout
        try:
            return pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return f"its process ended with code {self.process.wait()}; if memory ran out, give fewer --jobs"


def serve() -> None:
    shell.serving = True  # the parent words its messages
    orders, stopping = queue.SimpleQueue[Assignment](), threading.Event()
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # for what a model prints

    def listen() -> None:
        try:
            while True:
                order = pickle.load(sys.stdin.buffer)
                orders.put(order) if order else stopping.set()
        finally:
            os._exit(0)  # the parent is gone. States are written atomically, so nothing is left half done

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            pickle.dump(carry_out(orders.get(), stopping), answers)
    os._exit(128 + signal.SIGINT)


def carry_out(order: Assignment, stopping: threading.Event) -> str | None:
    from tensorlite.training.start.user_parts import UserParts
    from tensorlite.training.trainer import train

    def listener(metrics: "Metrics", scorer: "Scorer") -> Callable[["Run"], None]:
        def after_step(run: "Run") -> None:
            step, horizon = run.position.step, run.progress.horizon or 0
            if order.share in RUNGS and (step >= math.ceil(order.share * horizon) or run.finished):
                merit = (run.score or scorer.score(run, scorer.data.validation)).merit
                metrics.log("rungs", [{"share": order.share, "step": step, "merit": merit}])
                run.signal = run.signal or signal.SIGTERM
            if stopping.is_set():
                run.signal = run.signal or signal.SIGTERM

        return after_step

    labels = {"sweep": order.trial.sweep, "trial": order.trial.key}
    try:
        train(_start(order), UserParts(labels=labels, listener=listener), quiet=True)
    except DivergedError:
        pass  # a result like any other
    except Exception as error:  # the other runs go on, whatever this one's model does
        return str(error) or type(error).__name__
    return None


def _start(order: Assignment) -> Start:
    start = order.trial.start
    local = {"threads": order.threads, "out": start.config.out}
    if order.folder:
        return settle(order.folder, local | {"model": start.config.model})
    return Start(start.config.overlaid(local), start.state)
