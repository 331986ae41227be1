"""The names of the rules for cells with no row or several. Settings import them, so NumPy stays out."""

from typing import Literal, TypeAlias

Absent: TypeAlias = Literal["missing", "zero", "implicit"]
Duplicates: TypeAlias = Literal["keep", "sum", "mean", "last"]
