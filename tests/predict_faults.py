"""Steps for the `prepare` of tests/faults.py that reach inside `predict`, whose journal SQLite writes."""

import signal
import sys


def save_every_row():
    from dgdeploy.runtime.prediction import journal

    journal.SECONDS_BETWEEN_SAVES = 0


def signal_after(function, calls, moment, number):
    """The command signals itself `moment` calls and returns after it has called `function` so many times."""

    def count(frame, event, _):
        nonlocal calls, moment
        calls -= (event, frame.f_code.co_name) == ("call", function)
        if calls <= 0 and (moment := moment - 1) == 0:
            signal.raise_signal(number)

    sys.setprofile(count)
