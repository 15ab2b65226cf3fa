"""Keep the module paths of earlier releases working."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "catalog": "runs.catalog",
    "cluster": "runs.cluster",
    "configure": "config.configure",
    "cpus": "sandbox.cpus",
    "exercise": "exercises.exercise",
    "exercise_set": "exercises.exercise_set",
    "logbook": "runs.logbook",
    "model_settings": "settings",
    "options": "config.options",
    "planning": "runs.planning",
    "repositories": "exercises.repositories",
    "rundir": "runs.rundir",
    "scoring": "runs.scoring",
    "selection": "exercises.selection",
    "solving.models": "models",
}
_PACKAGE = "polyglot_harness."


class MovedModules(MetaPathFinder, Loader):
    """An old path gives the very module that the new one gives, and imports nothing until it is used."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{fullname}.".startswith(f"{_PACKAGE}{old}."):
                return ModuleSpec(fullname, self, loader_state=fullname.replace(_PACKAGE + old, _PACKAGE + new, 1))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)
