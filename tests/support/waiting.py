import time

TIMEOUT_SECONDS = 90


def wait_until(condition, what=None, timeout=TIMEOUT_SECONDS, interval=0.05):
    """Calls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(interval)
    return value
