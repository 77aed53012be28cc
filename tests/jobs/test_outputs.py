import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from solune import SoluneError, write_flow
from solune.jobs.manifest import Manifest
from solune.jobs.outputs import OutputTransaction, check_outputs
from tests.jobs.fake import read_all_files

TABLE = Path("out/table.csv")


def list_outputs():
    return sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("*"))


def write_table(text, companion_names=(), overwrite=False):
    with OutputTransaction(overwrite=overwrite) as outputs:
        staging_path = outputs.add_file(TABLE, companions=["table_*.csv"])
        for name in (TABLE.name, *companion_names):
            staging_path.with_name(name).write_text(text)


def interrupt_resumable_run(settings, overwrite=False):
    """Append one byte to the unfinished work of `TABLE`, and return that work."""
    with pytest.raises(KeyboardInterrupt), OutputTransaction(overwrite=overwrite) as outputs:
        outputs.add_file(TABLE, resumable=True)
        journal = outputs.resume(TABLE, Manifest(settings=settings)) / "journal"
        with journal.open("a") as file:
            file.write("x")
        raise KeyboardInterrupt
    return journal.read_text()


@pytest.mark.parametrize("name", ["a.flo", "a.npy", "a.png", "a.exr"])
def test_file_written_by_solune_needs_overwrite(name):
    write_flow(name, [[(1, 2)]])
    with pytest.raises(SoluneError, match="`overwrite`") as error:
        check_outputs([Path(name)], [])
    assert pickle.loads(pickle.dumps(error.value)).path == Path(name)
    check_outputs([Path(name)], [], overwrite=True)


def test_overwrite_replaces_all_files_and_deletes_stale_companions():
    write_table("old", ["table_mean.csv", "table_regions.csv"])
    TABLE.unlink()
    with pytest.raises(SoluneError, match=r"table_mean\.csv: exists"):
        write_table("new")
    write_table("new", ["table_mean.csv"], overwrite=True)
    assert list_outputs() == ["table.csv", "table_mean.csv"]
    assert Path("out/table_mean.csv").read_text() == "new"


def test_failure_keeps_the_old_files_and_names_the_final_path():
    write_table("old", ["table_mean.csv"])
    before = read_all_files()
    with pytest.raises(SoluneError, match=r"^out/table\.csv: disk full"), OutputTransaction(overwrite=True) as outputs:
        staging_path = outputs.add_file(TABLE, companions=["table_*.csv"])
        staging_path.with_name("table_mean.csv").write_text("new")
        raise SoluneError("disk full", staging_path)
    assert read_all_files() == before
    assert list_outputs() == ["table.csv", "table_mean.csv"]


def test_failure_removes_the_directories_that_it_created():
    with pytest.raises(KeyboardInterrupt), OutputTransaction() as outputs:
        outputs.add_file(Path("out/nested/table.csv"))
        outputs.add_directory(Path("flow"), "*.flo")
        raise KeyboardInterrupt
    assert os.listdir() == ["frames"]  # noqa: PTH208


def test_second_run_on_one_output_is_rejected_while_the_first_is_active():
    with OutputTransaction() as outputs:
        outputs.add_file(TABLE).write_text("first")
        with pytest.raises(SoluneError, match="another run"):
            write_table("second", overwrite=True)
    assert TABLE.read_text() == "first"


def test_file_that_appears_during_the_run_is_kept():
    with pytest.raises(SoluneError, match="exists"), OutputTransaction() as outputs:
        outputs.add_file(TABLE).write_text("result")
        TABLE.write_text("user data")
    assert TABLE.read_text() == "user data"


def test_directory_keeps_unrelated_files_and_holds_one_run():
    for names in (["0.flo", "1.flo"], ["0.flo"]):
        with OutputTransaction(overwrite=True) as outputs:
            staging_directory = outputs.add_directory(Path("out"), "*.flo")
            Path("out/notes.txt").touch()
            for name in names:
                (staging_directory / name).touch()
    assert list_outputs() == ["0.flo", "notes.txt"]


def test_unfinished_work_is_resumed_only_with_the_same_settings():
    assert [interrupt_resumable_run({"--grid": 8}) for _ in range(2)] == ["x", "xx"]
    with pytest.raises(SoluneError, match=r"other --grid \(8, not 4\)"):
        interrupt_resumable_run({"--grid": 4})
    assert interrupt_resumable_run({"--grid": 4}, overwrite=True) == "x"
    with pytest.raises(SoluneError, match="another command"):
        write_table("result")
    write_table("result", overwrite=True)
    assert list_outputs() == ["table.csv"]


def test_next_run_cleans_up_after_a_kill():
    script = (
        "import os, pathlib, solune.jobs.outputs as module\n"
        "outputs = module.OutputTransaction()\n"
        f"outputs.add_file(pathlib.Path('{TABLE}')).with_name('table_mean.csv').write_text('killed')\n"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert os.listdir("out") == ["table.csv.parts"]  # noqa: PTH208
    write_table("result")
    assert list_outputs() == ["table.csv"]


def test_directory_of_stale_companions_is_removed():
    Path("out/pairs").mkdir(parents=True)
    Path("out/pairs/0.vtk").touch()
    with OutputTransaction(overwrite=True) as outputs:
        outputs.add_file(TABLE, companions=["pairs/*.vtk"]).touch()
    assert list_outputs() == ["table.csv"]


def test_full_disk_error_names_the_output():
    with pytest.raises(SoluneError, match=r"^out/table\.csv: cannot be written"), OutputTransaction() as outputs:
        outputs.add_file(TABLE)
        raise OSError(errno.ENOSPC, "No space left on device")
