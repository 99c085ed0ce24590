"""Entry point of the `headway` command. Installs a SIGINT handler before importing the commands."""

import _thread
import gc
import os
import signal
import sys
from collections.abc import Callable

from headway.garbage_collection import relax_garbage_collection

_EXIT_INTERRUPTED = 130
_REDELIVERY_DELAY_S = 0.05


def _set_sigint_handler(handler: Callable[[int, object], None]) -> None:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a shell ignores SIGINT for background jobs
        signal.signal(signal.SIGINT, handler)


def run_cli() -> None:
    """Run the command in `sys.argv`. SIGINT exits with status 130 and no traceback at any stage."""
    relax_garbage_collection()
    is_interrupted = False

    def handle_sigint(signal_number: int, frame: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        """Redeliver a SIGINT that arrived in a finalizer, where Python discards exceptions. Each import runs one."""
        if unraisable.exc_type is KeyboardInterrupt:
            import threading

            threading.Timer(_REDELIVERY_DELAY_S, _thread.interrupt_main).start()
        else:
            sys.__unraisablehook__(unraisable)

    try:
        _set_sigint_handler(handle_sigint)
        sys.unraisablehook = handle_unraisable
        from headway.cli import app

        app(prog_name="headway")
    except BaseException as error:
        # An extension module that is interrupted while it loads raises ImportError instead of KeyboardInterrupt.
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            sys.exit(_EXIT_INTERRUPTED)
        raise
    finally:
        gc.freeze()  # skips the collections at exit
        _set_sigint_handler(lambda *_: os._exit(_EXIT_INTERRUPTED))  # no traceback from the interpreter's shutdown


if __name__ == "__main__":
    run_cli()
