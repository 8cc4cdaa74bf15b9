"""The result of a use case that creates a thing, or else brings it up to date."""

from typing import Generic, NamedTuple, TypeVar

Thing = TypeVar("Thing")


class Saved(NamedTuple, Generic[Thing]):
    value: Thing
    created: bool
