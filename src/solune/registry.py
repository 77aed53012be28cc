"""A name-to-class registry for built-in classes, registered classes and entry points of installed packages."""

from importlib.metadata import entry_points
from typing import Any

from solune.errors import SoluneError


class Registry(dict[str, Any]):
    """The registered subclasses of one base class, by name.

    Args:
        base: The class that every entry must derive from.
        name_attribute: The class attribute that holds an entry's name.
        group: The entry point group in which packages declare further entries.
        noun: What error messages call an entry.
        decorator: The qualified name of the registration decorator, for error messages.
    """

    def __init__(self, base: type, name_attribute: str, group: str, noun: str, decorator: str) -> None:
        super().__init__()
        self.base = base
        self.name_attribute = name_attribute
        self.group = group
        self.noun = noun
        self.decorator = decorator

    def add(self, subclass: Any) -> None:
        """Register `subclass` under its name. Raise `SoluneError` if it is invalid or another class has that name."""
        if not (isinstance(subclass, type) and issubclass(subclass, self.base)):
            raise SoluneError(f"{subclass!r} must be a subclass of {_get_qualified_name(self.base)}")
        name, qualified_name = getattr(subclass, self.name_attribute, None), _get_qualified_name(subclass)
        if not isinstance(name, str):
            raise SoluneError(
                f'{qualified_name} needs a name: give it an attribute like {self.name_attribute} = "mine"'
            )
        # Compare qualified names, so that a notebook cell that runs again can replace its own class.
        existing = _get_qualified_name(self.get(name, subclass))
        if existing != qualified_name:
            raise SoluneError(f"{qualified_name}: the {self.noun} {name!r} is already {existing}; choose another name")
        self[name] = subclass

    def find(self, name: str) -> Any:
        """Return the class that is registered as `name`, loading its entry point if necessary.

        `name` is never imported as a module, so a recipe or weights file cannot execute code.

        Raises:
            SoluneError: If `name` is unknown or its entry point cannot be loaded.
        """
        if name in self:
            return self[name]
        declared = entry_points(group=self.group)
        if name not in declared.names:
            known_names = ", ".join([*self, *sorted(declared.names - self.keys())])
            expected = f"expected one of {known_names}; for another, " if known_names else ""
            raise SoluneError(f"unknown {self.noun} {name!r}: {expected}install its package or call {self.decorator}")
        entry_point = declared[name]
        try:
            subclass = entry_point.load()
        except (ImportError, AttributeError) as error:
            raise SoluneError(f"{self.noun} {name!r}: {entry_point.value} cannot be imported ({error})") from error
        self.add(subclass)
        if name not in self:
            actual = getattr(subclass, self.name_attribute)
            raise SoluneError(f"{entry_point.value} has the entry point {name!r}, but {self.name_attribute}={actual!r}")
        return self[name]


def _get_qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
