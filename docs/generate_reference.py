"""Generate docs/api.md from the docstrings of the public API. Run it with `make reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from solune.jobs.options import OPTIONS, JobOptions

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = (
    "# API reference\n\nGenerated from the docstrings by `make reference`. [Public names](reference.md) is the index."
)

# The public names of each module. None stands for its `__all__`.
PUBLIC_NAMES = {
    "solune": None,
    "solune.jobs.flow.reader": ["StoredSequence"],
    "solune.footage": ["open_footage", "Footage", "pairs_of", "missing_pixels"],
    "solune.inference": ["Encoding", "polish_flow"],
    "solune.analysis.tracks": ["follow", "follow_region", "grid_points", "Tracks"],
    "solune.export": ["export_onnx"],
    "solune.evaluation": ["evaluate", "compare", "load_methods", "write_submission"],
    "solune.data.datasets": ["open_dataset"],
    "solune.training": ["train", "resume", "read_recipe", "Recipe", "RunOptions"],
    "solune.study": ["plan_runs", "run_study", "tables"],
    "solune.networks": ["build", "register_network", "FlowNetwork", "RecurrentNetwork", "Prediction"],
    "solune.losses": None,
    "solune.losses.registry": ["register_loss", "LossTerm", "LossInputs"],
    "solune.weights": ["read_weights", "save_weights", "import_state_dict", "WeightsInfo"],
    "solune.ops.dispatch": ["plain_definitions"],
}
_SECTION_PATTERN = re.compile(r"(Args|Attributes|Returns|Yields|Raises):\n")


def format_docstring(docstring: str) -> Iterator[str]:
    """Yield the Markdown blocks of a Google-style `docstring`."""
    text, prompt, examples = docstring.partition(">>> ")
    for paragraph in filter(None, text.strip().split("\n\n")):
        if match := _SECTION_PATTERN.match(paragraph):
            body = textwrap.dedent(paragraph[match.end() :])
            if match[1] not in ("Returns", "Yields"):
                body = re.sub(r"^([\w*]+):", r"- `\1`:", body, flags=re.MULTILINE)
            yield f"**{match[1]}**\n\n{body}"
        else:
            yield paragraph
    if prompt:
        yield f"```pycon\n{prompt}{examples}\n```"


def format_definition(name: str, node: ast.FunctionDef | ast.ClassDef, level: int) -> Iterator[str]:
    """Yield the Markdown blocks of the function or class `node`, under a heading `name` of that `level`."""
    yield f"{'#' * level} `{name}`"
    methods = [child for child in node.body if isinstance(child, ast.FunctionDef) and isinstance(node, ast.ClassDef)]
    function = node if isinstance(node, ast.FunctionDef) else next((m for m in methods if m.name == "__init__"), None)
    if function and not any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        for argument in ast.walk(function.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        signature = f"{node.name}({re.sub(r'^(self|cls)(, )?', '', ast.unparse(function.args))})"
        yield f"```python\n{textwrap.fill(signature, 100, subsequent_indent='    ')}\n```"
    yield from format_docstring(ast.get_docstring(node) or "")
    for method in methods:
        if ast.get_docstring(method) and (not method.name.startswith("_") or method.name == "__call__"):
            yield from format_definition(f"{name}.{method.name}", method, level + 1)


def format_fields(source: str) -> str:
    """Return the annotated fields in the class definition `source` as a list, with their trailing comments."""
    body = source.partition("\n    def ")[0].rpartition('"""')[2]
    fields = re.findall(r"^    ([a-z]\w*): [^#\n]*(?:# (.*))?", body, flags=re.MULTILINE)
    return "\n".join(f"- `{name}`: {comment}" if comment else f"- `{name}`" for name, comment in fields)


def format_object(name: str, value: Any) -> Iterator[str]:
    """Yield the Markdown blocks of the public function or class `value`, which is called `name`."""
    source = textwrap.dedent(inspect.getsource(value))
    (node,) = ast.parse(source).body
    blocks = list(format_definition(name, node, level=3))
    if value is JobOptions:
        blocks.append("\n".join(f"- `{key}={option.default!r}`: {option.help}" for key, option in OPTIONS.items()))
    elif inspect.isclass(value) and "Attributes:" not in source and (fields := format_fields(source)):
        index = next((index for index, block in enumerate(blocks) if block.startswith("#### ")), len(blocks))
        blocks.insert(index, f"**Fields**\n\n{fields}")
    yield from blocks


def generate_reference() -> str:
    """Return the content of docs/api.md."""
    blocks = [HEADER]
    for module_name, names in PUBLIC_NAMES.items():
        module = import_module(module_name)
        blocks.append(f"## `{module_name}`")
        for name in names or module.__all__:
            if callable(value := getattr(module, name)):
                blocks += format_object(name, value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), encoding="utf-8")
