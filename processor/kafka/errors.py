"""The two ways in which a worker's own work fails. Bad input is neither: it is data."""


class Fatal(Exception):
    """Going on could lose or repeat an outcome. The message gives the cause and the way out."""


class Setback(Exception):
    """Kafka did not do as asked, or did not say. It may pass, so the work is tried again."""


class OutOfRange(Exception):
    """A partition does not hold the offset asked for."""
