"""The command line's entry. It imports nothing slow, so that Ctrl-C is in hand from the start."""

import _thread
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit.

    Python raises Ctrl-C wherever it happens to be. An import may turn it into another error, and a callback from
    the compiler prints it and goes on. Either way the command ends, quietly.
    """
    pressed, usual_hook = False, sys.unraisablehook
    catching = threading.current_thread() is threading.main_thread()
    catching = catching and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def interrupt(number: int, frame: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def raise_again(lost: Any) -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            usual_hook(lost)

    try:
        if catching:
            signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = raise_again
        from tensorlite.cli.commands import run

        run(arguments)
    except BaseException as error:
        if pressed or isinstance(error, KeyboardInterrupt):
            raise SystemExit(INTERRUPTED) from None
        raise
    finally:
        sys.unraisablehook = usual_hook
        if catching:  # a process that is ending has nothing left to interrupt
            signal.signal(signal.SIGINT, signal.SIG_IGN if arguments is None else signal.default_int_handler)
