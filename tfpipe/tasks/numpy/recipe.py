"""The settings of training the feed-forward net."""

from dataclasses import dataclass

from tfpipe.errors import InputError
from tfpipe.tasks.recipe import Recipe


@dataclass(frozen=True)
class NumpyRecipe(Recipe):
    hidden_units: tuple[int, ...] = (128, 64)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(units < 1 for units in self.hidden_units):
            raise InputError(f"`hidden_units` is {list(self.hidden_units)}; each must be above 0.")
