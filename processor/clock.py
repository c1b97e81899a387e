"""This machine's time. It lies above the rules, so that they cannot read it."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
