"""The rules for cells with no row or several. Settings import them, so NumPy stays out."""

from typing import Literal, NamedTuple, TypeAlias

Absent: TypeAlias = Literal["missing", "zero", "implicit"]
Duplicates: TypeAlias = Literal["keep", "sum", "mean", "last"]


class Absence(NamedTuple):
    """What a policy takes a cell without a row to be."""

    unknown: bool = False
    """It says nothing. Under the other policies, a fit counts it as a 0."""
    measured: bool = False
    """That 0 is a value like the listed ones: it is predicted, validated and given back."""
    ranks: bool = False
    """Values only weigh how much a cell is liked, and scores only order the labels."""


ABSENCES: dict[Absent, Absence] = {
    "missing": Absence(unknown=True),
    "zero": Absence(measured=True),
    "implicit": Absence(ranks=True),
}
