"""Reading recipes from TOML files, with inheritance and overrides."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from solune.errors import SoluneError
from solune.files import PathLike
from solune.settings import format_validation_error
from solune.training.recipe import TERMS_WITH_TEACHER, Recipe, Stage

BUILT_IN_DIRECTORY = Path(__file__).with_name("recipes")
Table = dict[str, Any]


def list_recipe_names() -> list[str]:
    """Return the names of the built-in recipes."""
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.toml"))


def read_recipe(source: PathLike, overrides: Sequence[str] = (), steps: int | None = None) -> Recipe:
    """Read and validate a recipe.

    Args:
        source: The name of a built-in recipe, or the path of a TOML file.
        overrides: `key=value` strings. A stage's key applies to every stage unless it starts with `stages.NAME.`.
        steps: The total number of steps to which all stages are rescaled.

    Raises:
        SoluneError: If the file or an override is invalid.

    >>> recipe = read_recipe("muun-raft-sintel", ["batch=4"], steps=95)
    >>> [(stage.steps, stage.batch) for stage in recipe.stages.values()]
    [(75, 4), (20, 4)]
    """
    recipe = _validate_table(_read_table(str(source), Path(), ()), overrides, str(source))
    if steps is None:
        return recipe
    if steps < len(recipe.stages):
        raise SoluneError(f"`steps`: expected at least {len(recipe.stages)}, one for each stage, got {steps}")
    # With several stages, overrides of their steps still set the proportions.
    if len(recipe.stages) == 1 and any(parse_override_key(override)[-1] == "steps" for override in overrides):
        raise SoluneError("`steps` and the override of steps both set the length of the run; give one of them")
    return recipe.rescale_steps(steps)


def apply_overrides(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    """Return a copy of `recipe` with the `key=value` strings in `overrides` applied.

    >>> apply_overrides(read_recipe("lite-paper"), ["seed=3"]).seed
    3
    """
    return _validate_table(recipe.model_dump(), overrides, "invalid override")


def parse_override_key(override: str) -> list[str]:
    """Return the components of the key in `override`, which has the form `a.b=value`."""
    return override.partition("=")[0].strip().split(".")


def diff_recipes(old: Recipe, new: Recipe) -> list[str]:
    """Describe each setting that affects the result and differs between the recipes `old` and `new`.

    >>> diff_recipes(read_recipe("lite-paper"), read_recipe("lite-paper", ["batch=8"]))
    ['stages.scenes.batch was 4, now 8']
    """
    before, after = _get_compared_settings(old), _get_compared_settings(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return [f"{key} was {before.get(key)}, now {after.get(key)}" for key in changed]


def _get_compared_settings(recipe: Recipe) -> Table:
    table = recipe.model_dump(mode="json", exclude={"description", "collapse"})
    return {"stages": list(recipe.stages), **dict(_flatten_table(table))}


def _validate_table(table: Table, overrides: Sequence[str], error_prefix: str) -> Recipe:
    for override in overrides:
        table = _merge_tables(table, _parse_override(override, table))
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise SoluneError(f"{error_prefix}: {format_validation_error(error, Recipe)}") from error


def _read_table(source: str, directory: Path, descendants: tuple[Path, ...]) -> Table:
    """Read `source`, relative to `directory`, merged over its bases. The files `descendants` inherit from it."""
    path = BUILT_IN_DIRECTORY / f"{source}.toml" if source in list_recipe_names() else directory / source
    if not path.is_file():
        raise SoluneError(f"expected a TOML file or one of {', '.join(list_recipe_names())}", path)
    if path.resolve() in descendants:
        raise SoluneError("is its own base", path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SoluneError(f"not valid TOML in UTF-8 ({error})", path) from error
    if not isinstance(table.get("stages", {}), dict):
        raise SoluneError("expected each stage as a table [stages.NAME]", path)
    if table.get("format", 1) != 1:
        raise SoluneError(f"unsupported format version {table['format']!r}; supported: 1", path)
    _resolve_weights_path(table, "start", path.parent)
    for stage in table.get("stages", {}).values():
        match stage:
            case {"loss": dict(loss)}:
                for term in TERMS_WITH_TEACHER:
                    if isinstance(loss.get(term), dict):
                        _resolve_weights_path(loss[term], "teacher", path.parent)
    bases = table.pop("base", [])  # one name, or a list in which later entries take precedence
    base_tables = [
        _read_table(str(base), path.parent, (*descendants, path.resolve()))
        for base in (bases if isinstance(bases, list) else [bases])
    ]
    return reduce(_merge_tables, [*base_tables, table])


def _resolve_weights_path(table: Table, key: str, directory: Path) -> None:
    """Resolve `table[key]` against the recipe's `directory`, if a file exists there."""
    if isinstance(table.get(key), str) and (directory / table[key]).is_file():
        table[key] = str(directory / table[key])


def _merge_tables(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        # Sampling weights are relative to each other, so `sources` is replaced instead of merged.
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict) and key != "sources"
        merged[key] = _merge_tables(base[key], value) if is_nested else value
    return merged


def _parse_override(override: str, table: Table) -> Table:
    """Convert `override` to a nested table. A stage's key without `stages.NAME.` applies to every stage of `table`."""
    _, separator, value_text = (part.strip() for part in override.partition("="))
    if not separator:
        raise SoluneError(f"invalid override: expected key=value, got {override!r}")
    value: Any = value_text  # a string needs no quotes
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {value_text}")["value"]
    names = parse_override_key(override)
    for name in reversed(names):
        value = {name: value}
    return {"stages": dict.fromkeys(table.get("stages", ()), value)} if names[0] in Stage.model_fields else value


def _flatten_table(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
