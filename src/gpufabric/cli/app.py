"""The `gpufabric` process: how it starts, fails and is interrupted.

Nothing heavy is imported at the top, so that Ctrl-C is handled from the first moment.
"""

import atexit
import gc
import io
import os
import signal
import sys

_CUT_SHORT = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)
    # Imports leave many objects and no garbage. Scanning them, now or at exit, takes longer than many runs.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no array here is large enough to repay its threads
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # finding them scans every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page has no bars or µ

    from gpufabric.cli.commands import app
    from gpufabric.errors import InputError, StorageError
    from gpufabric.overwrites import guarded

    try:
        with guarded():
            app(args=arguments, prog_name="gpufabric")
    except StorageError as error:
        _fail(str(error), _CUT_SHORT)
    except InputError as error:
        _fail(str(error), _BAD_INPUT)
    except OSError as error:
        from gpufabric.files import STORAGE_FAULTS

        sys.stdout = io.StringIO()  # or what was not written would fail again at exit
        # A file that fails to be written raises StorageError, which leaves standard output.
        on_stdout = error.errno in STORAGE_FAULTS and not error.filename
        _fail(f"Cannot write standard output: {error.strerror}." if on_stdout else str(error), _CUT_SHORT)


def _fail(message: str, status: int) -> None:
    from gpufabric.views.terminal import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def _interrupt(*_: object) -> None:
    # The exception lets files and workers be cleaned up. A compiled library may turn it into another, or
    # meet it in a callback that cannot raise, so whatever reaches the top from now on ends the run quietly.
    sys.excepthook = _exit_quietly
    sys.unraisablehook = _exit_quietly
    raise KeyboardInterrupt


def _exit_quietly(*_: object) -> None:
    os._exit(_INTERRUPTED)
