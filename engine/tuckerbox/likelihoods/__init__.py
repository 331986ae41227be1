"""The likelihoods. A new one is a file here that defines `FAMILY`, and its name in `spec.FamilyName`."""

from importlib import import_module
from typing import get_args

from tuckerbox.likelihoods.family import Family
from tuckerbox.spec import FamilyName

FAMILIES: dict[FamilyName, Family] = {
    name: import_module(f"{__name__}.{name}").FAMILY for name in get_args(FamilyName)
}
