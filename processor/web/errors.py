"""Why a request gets no answer."""

from typing import ClassVar

from processor.messages.lookups import Problem, Trouble


class NoAnswer(Exception):
    status: ClassVar[int]
    error: ClassVar[Trouble]
    headers: ClassVar[dict[str, str]] = {}

    def problem(self) -> Problem:
        return Problem(self.error, str(self))


class BadRequest(NoAnswer):
    """A parameter or an ID is not valid."""

    status, error = 400, "bad_request"


class Unauthorized(NoAnswer):
    """The token is missing or wrong."""

    status, error = 401, "unauthorized"
    headers: ClassVar = {"WWW-Authenticate": 'Basic realm="threshold: the token is the password", charset="UTF-8"'}


class Forbidden(NoAnswer):
    """The worker has no token, and either listens beyond loopback or was asked under a foreign host name."""

    status, error = 403, "forbidden"


class NotFound(NoAnswer):
    """The parent's owner has no record of it."""

    status, error = 404, "not_found"


class Incomplete(NoAnswer):
    """Some leaves have no names, or are forgotten."""

    status, error = 409, "incomplete"


class Unavailable(NoAnswer):
    """An owner is away or restoring. Try again."""

    status, error = 503, "unavailable"
    headers: ClassVar = {"Retry-After": "1"}
