"""Writing the HTML file: the static files, the metadata as JSON, and the pairs' blocks of Base64."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from solune.files import write_atomically
from solune.formats.provenance import format_mark
from solune.viewer.encoding import EncodedPair, hash_text

RESERVED_BYTES = 100_000  # for the static files and the notes

_STATIC_DIRECTORY = files("solune.viewer") / "static"
# In dependency order.
_SCRIPTS = ("helpers", "data", "layers", "overlays", "stage", "chart", "points", "panel", "app", "controls")
_BLOCK_TEMPLATE = '<script type="text/plain" id="{}">{}</script>\n'


def write_page(path: Path, metadata: dict[str, Any], pairs: list[EncodedPair]) -> None:
    """Write the page. The blocks come last and in order, so a browser shows the first pair while it parses the rest.

    Args:
        path: The HTML file.
        metadata: The values for the page's script, to which those of `pairs` are added.
        pairs: The pairs to show.
    """
    pair_metadata = [pair.metadata for pair in pairs]
    head = Template(_read_static_file("page.html")).substitute(
        mark=format_mark(),
        style=_read_static_file("page.css"),
        metadata=_dump_json(metadata | {"id": hash_text(_dump_json(pair_metadata)), "pairs": pair_metadata}),
        script="\n".join(_read_static_file(f"{name}.js") for name in _SCRIPTS),
    )
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(head)
        file.writelines(_BLOCK_TEMPLATE.format(key, text) for key, text in _merge_blocks(pairs).items())


def compute_encoded_size(pairs: list[EncodedPair]) -> int:
    """Return an upper bound on the bytes that `pairs` add to a page."""
    block_size = sum(len(_BLOCK_TEMPLATE) + len(key) + len(text) for key, text in _merge_blocks(pairs).items())
    return block_size + sum(len(_dump_json([pair.metadata])) for pair in pairs)


def _merge_blocks(pairs: list[EncodedPair]) -> dict[str, str]:
    return {key: text for pair in pairs for key, text in pair.blocks.items()}


def _dump_json(value: Any) -> str:
    r"""Serialize `value` with `<` escaped, so that no string can close the enclosing script element.

    >>> print(_dump_json("</script>"))
    "\u003c/script>"
    """
    return json.dumps(value, allow_nan=False).replace("<", r"\u003c")


def _read_static_file(name: str) -> str:
    return (_STATIC_DIRECTORY / name).read_text(encoding="utf-8")
