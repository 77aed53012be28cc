import io
import subprocess
import sys
from importlib.metadata import version

import pytest

from solune import write_flow
from solune.cli import app, main
from solune.jobs.options import parse_frames, parse_iterations


def run_with_error(monkeypatch, error):
    def read_flow(path):
        raise error

    monkeypatch.setattr("solune.formats.flow.read_flow", read_flow)
    return main(["show", "a.flo", "-o", "a.png"])


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (PermissionError(13, "Permission denied", "[red]a\nb"), 1, "solune: [red]a b: Permission denied"),
        (MemoryError(), 1, "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to"), 1, "out of memory"),
        (RuntimeError("CUDA out of memory.\nTried to allocate"), 1, "out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_failures_are_one_line(monkeypatch, capsys, error, code, message):
    assert run_with_error(monkeypatch, error) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_unexpected_exception_keeps_its_traceback(monkeypatch):
    with pytest.raises(RuntimeError, match="a bug"):
        run_with_error(monkeypatch, RuntimeError("a bug"))


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"solune {version('solune')}\n"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_without_unicode(encoding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    console = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console, encoding))
    write_flow("a.flo", [[(1, 2)]])
    assert main(["show", "a.flo", "-o", "поток.png"]) == 0
    assert rb"Wrote \u043f" in console.getvalue()
    for command in app.registered_commands:
        assert main([command.callback.__name__, "--help"]) == 0


def test_usage_error_exits_with_code_2(capsys):
    assert main(["flow", "a.png", "-o", "a.flo", "--precision", "fp8"]) == 2
    assert "--precision" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "code", "forbidden_modules"),
    [
        ("['--help']", 0, {"numpy", "torch", "cv2"}),
        ("['flow', *map(str, FRAMES), '-o', f'{FRAMES[0]}/a.flo']", 1, {"torch"}),
    ],
)
def test_help_and_early_errors_import_no_slow_module(arguments, code, forbidden_modules):
    script = "import sys; from solune.cli import main; from solune.sample import FRAMES\n"
    script += f"print(main({arguments}), *sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    actual, *modules = output.splitlines()[-1].split()
    assert int(actual) == code
    assert not forbidden_modules & set(modules)


def test_parsers():
    assert parse_iterations("8, 8,4") == (8, 8, 4)
    assert [parse_frames(text) for text in ("0:5", "3:", ":-1")] == [slice(0, 5), slice(3, None), slice(-1)]
