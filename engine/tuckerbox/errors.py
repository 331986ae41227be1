"""Errors whose message is written for the caller: it names the cause and the remedy."""


class TuckerboxError(Exception):
    """The base of every error that is safe to show to a caller."""


class InvalidInput(TuckerboxError):
    """A file, spec or query that cannot be used as it is."""


class TooLarge(TuckerboxError):
    """Input past a stated limit of size."""


class DamagedArchive(TuckerboxError):
    """A stored dataset or model that is cut short, altered, or from a newer release."""


class FitDiverged(TuckerboxError):
    """A fit that left the finite numbers. Running it again would give the same result."""
