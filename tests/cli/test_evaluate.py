import hashlib
import json

import pytest
import torch

from solune.cli import main
from solune.networks import build
from solune.weights import save_weights
from tests import layouts
from tests.evaluation.fakes import INFO


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "random.safetensors"
    torch.manual_seed(0)
    save_weights(path, build("lite"), INFO)
    return path


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def test_evaluate_prints_table_and_writes_report(tmp_path, weights, capsys):
    root, output = layouts.write_sintel(tmp_path / "[red]", (30, 43), scenes=1), tmp_path / "new/report.json"
    assert run_cli("evaluate", "sintel", root, "--weights", weights, "--json", output) == 0
    printed, record = capsys.readouterr().out, json.loads(output.read_text())
    assert "clean: 2 of 1,041 pairs (partial" in printed
    assert f"{record['summary']['final/epe']:.3f}" in printed
    assert (record["format_version"], record["precision"], record["protocol"]["warm_start"]) == (1, "fp32", True)
    assert record["weights"]["sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()
    assert record["dataset"]["complete"] is False
    assert record["dataset"]["root"] == "[red]" and str(tmp_path.parent) not in output.read_text()
    clean = record["parts"]["clean"]
    assert clean["regions"]["occluded"]["pixels"] == 2 * 30 * 4
    assert clean["curves"][0]["epe"][-1] == pytest.approx(record["summary"]["clean/epe"])


def test_report_does_not_replace_other_file_types(tmp_path, weights, capsys):
    original_bytes = weights.read_bytes()
    assert run_cli("evaluate", "chairs", layouts.write_chairs(tmp_path), "--weights", weights, "--json", weights) == 1
    assert "is not a .json file" in capsys.readouterr().err
    assert weights.read_bytes() == original_bytes


def test_existing_outputs_require_overwrite(tmp_path, weights, capsys):
    commands = {
        "report.json": ["evaluate", "chairs", layouts.write_chairs(tmp_path), "--json"],
        "out.zip": ["submit", "kitti2015", layouts.write_kitti(tmp_path / "kitti", split="testing"), "-o"],
    }
    for name, command in commands.items():
        (output := tmp_path / name).write_bytes(b"existing")
        assert run_cli(*command, output, "--weights", weights) == 1 and "--overwrite" in capsys.readouterr().err
        assert output.read_bytes() == b"existing"
        assert run_cli(*command, output, "--weights", weights, "--overwrite") == 0
        assert output.read_bytes() != b"existing"


def test_submit_warns_about_partial_test_set(tmp_path, weights, capsys):
    root = layouts.write_kitti(tmp_path / "kitti", split="testing")
    assert run_cli("submit", "kitti2015", root, "-o", tmp_path / "out.zip", "--weights", weights) == 0
    printed = capsys.readouterr().out
    assert "Wrote 2 of 200 pairs" in printed
    assert "do not upload" in printed
    assert (tmp_path / "out.zip").is_file()


def test_several_weights_give_one_table(tmp_path, weights, capsys):
    options = ["--weights", weights, "--weights", "dis", "--no-hold-still", "--json", tmp_path / "table.json"]
    assert run_cli("evaluate", "chairs", layouts.write_chairs(tmp_path), *options) == 0
    printed, reports = capsys.readouterr().out, json.loads((tmp_path / "table.json").read_text())["reports"]
    assert list(reports) == [weights.name, "dis"]
    assert all(f"{report['summary']['epe']:.3f}" in printed for report in reports.values())
    assert reports[weights.name]["protocol"]["hold_still"] is False
    assert run_cli("evaluate", "chairs", tmp_path, *options, "--curve") == 1
    assert "--curve" in capsys.readouterr().err


def test_polish_changes_final_flow_and_is_recorded(tmp_path, weights, capsys):
    root, records = layouts.write_chairs(tmp_path / "chairs"), {}
    for option in ("--polish", "--no-polish"):
        options = ["--weights", weights, "--no-hold-still", option, "--overwrite", "--json", tmp_path / "report.json"]
        assert run_cli("evaluate", "chairs", root, *options) == 0
        records[option] = json.loads((tmp_path / "report.json").read_text())
        assert (
            records[option]["protocol"]["polish"] == (", polished" in capsys.readouterr().out) == (option == "--polish")
        )
    assert records["--polish"]["summary"]["epe"] != records["--no-polish"]["summary"]["epe"]
    assert run_cli("evaluate", "chairs", root, "--weights", "dis", "--polish") == 1
    assert "only a network's flow is polished" in capsys.readouterr().err


def test_evaluate_at_a_rescaled_size(tmp_path, weights, capsys):
    command = ["evaluate", "chairs", layouts.write_chairs(tmp_path), "--weights", weights, "--weights", "dis", "--size"]
    assert run_cli(*command, "24x64") == 0 and "rescaled to 24×64" in capsys.readouterr().out
    assert run_cli(*command, "24") == 1 and "HEIGHTxWIDTH" in capsys.readouterr().err
