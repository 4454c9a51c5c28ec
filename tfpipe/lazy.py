"""Public names that are imported on first use, so that importing a package loads no framework."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, from each public name and the module that holds (or is) it."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(homes[name])
        is_submodule = homes[name] == f"{package}.{name}" and hasattr(module, "__path__")
        return module if is_submodule else getattr(module, name)

    return get, lambda: sorted(homes)
