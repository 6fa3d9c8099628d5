"""The command's entry point, which ends quietly on Ctrl-C even while the command is still loading."""

import atexit
import gc
import signal
import sys


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends a second on PyTorch's objects as it exits
    try:
        from dgdeploy import cli
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    cli.main()


if __name__ == "__main__":
    main()
