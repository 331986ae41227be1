"""What can go wrong with stored things. Each message is safe to show to a caller."""

from tuckerbox.errors import TuckerboxError


class NotFound(TuckerboxError):
    """No dataset, job, model or alias has this name."""


class Conflict(TuckerboxError):
    """The request is sound, but not while things stand as they do."""


class PreconditionFailed(TuckerboxError):
    """An alias no longer points where the caller thought."""


class Overloaded(TuckerboxError):
    """Past a limit of rate or queue length. The same request may succeed later."""


class Unavailable(TuckerboxError):
    """The database, the storage or the broker does not answer."""


class DiskFull(Unavailable):
    """Nothing more can be stored until something is deleted."""

    def __str__(self) -> str:
        return "the server's disk is full, and nothing was stored; delete datasets or models"


class Lapsed(TuckerboxError):
    """A file was given up as abandoned before its row could be written. It must be made again."""


class Misconfigured(TuckerboxError):
    """Settings that a process cannot start with."""
