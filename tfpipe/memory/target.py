"""`FILE.py:FUNCTION`: a user's function, named so that any process can load it."""

import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from tfpipe._common.files import real_path
from tfpipe._common.validation import signature_of
from tfpipe.errors import InputError


class Target:
    """Calling it calls the function. The file is loaded at the first call, as a module and so not as `__main__`."""

    def __init__(self, text: str) -> None:
        file, _, function = text.rpartition(":")
        if not file or not function.isidentifier():
            raise InputError(f"{text}: names no function; write FILE.py:FUNCTION, such as train.py:make_dataset.")
        self.path, self.__name__ = real_path(file), function
        if not self.path.is_file() or self.path.suffix != ".py":
            raise InputError(f"{file}: no such Python file; write FILE.py:FUNCTION.")

    def __call__(self) -> Iterable[object]:
        module = self._module()
        function = getattr(module, self.__name__, None)
        if not callable(function):
            own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            raise InputError(f"{self.path}: has no function {self.__name__}; it has {', '.join(own) or 'none'}.")
        try:
            signature_of(function).bind()
        except TypeError as error:
            raise InputError(f"{self.path}: {self.__name__} is {error}; give a function that needs none.") from None
        return function()

    def describe(self, error: BaseException) -> str:
        """An error that the user's code raised, at its last line in their file."""
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(self.path)]
        place = f"{self.path}:{lines[-1]}" if lines else f"while checking {self.__name__}"
        return f"{place}: {type(error).__name__}: {error}"

    def _module(self) -> ModuleType:
        # Under its own name where that is free, so that worker processes can import it.
        for name in (self.path.stem, f"{self.path.stem}_under_check"):
            if getattr(sys.modules.get(name), "__file__", None) == str(self.path):
                return sys.modules[name]
            if name not in sys.modules:
                break
        spec = importlib.util.spec_from_file_location(name, self.path)
        assert spec is not None
        assert spec.loader is not None
        sys.path[:0] = [str(self.path.parent), str(Path.cwd())]
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        # A script that parses its arguments as it loads must not see ours.
        arguments, sys.argv = sys.argv, [str(self.path)]
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.argv = arguments
        return module
