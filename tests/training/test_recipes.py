import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from solune import SoluneError
from solune.cli import main
from solune.training import RunOptions, list_recipe_names, read_recipe, train
from solune.training.optimizer import OptimizerSettings
from solune.training.preparation import build_initial_network
from solune.training.recipe_files import diff_recipes
from solune.weights import read_weights
from tests import layouts

SIZE = (72, 80)
SMALL_OVERRIDES = ["batch=1", "group=1", "iterations=[1]", "data.crop.size=[64,64]", "data.student.cut=8"]
SMALL_OVERRIDES += ["loss.labels={iterations=[1], size=[64,64], fit_steps=2}"]
# Each architecture once. The other recipes differ in settings that a small network covers as well.
FULL_NETWORK_RECIPES = ("lite", "lite-large", "lite-speckled", "pro", "sun-raft-chairs", "muun-raft-chairs")
FULL_NETWORK_RECIPES += ("ms-raft-chairs", "uflow-chairs", "ddflow-chairs", "multi-frame-footage")


@pytest.fixture(scope="module")
def data_paths(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return {
        "chairs": str(layouts.write_chairs(root / "chairs", SIZE, labels=False)),
        "sintel-test": str(layouts.write_sintel(root / "sintel", SIZE, split="test")),
        "sintel-training": str(layouts.write_sintel(root / "sintel", SIZE, scenes=1, frames=2)),
        "kitti-multiview": str(layouts.write_kitti_multiview(root / "kitti", SIZE)),
        "kitti-multiview-stereo": str(
            layouts.write_kitti_multiview(root / "stereo", SIZE, 1, 2, layouts.KITTI_CAMERAS)
        ),
        "footage": str(root / "sintel/test/clean"),
    }


@pytest.mark.parametrize("name", list_recipe_names())
def test_every_recipe_runs_every_stage(name, data_paths, tmp_path, monkeypatch):
    monkeypatch.setattr("solune.training.checkpoint.Checkpoint.write", lambda *_: None)  # hundreds of megabytes
    build_initial_network(read_recipe(name))  # the full-size settings pass the checks too
    steps = [f"stages.{stage}.steps=2" for stage in read_recipe(name).stages]
    if name.endswith("as-released"):
        steps += ["batch=2", "group=2"]  # the minimum for the cross-pair mask
    if name in FULL_NETWORK_RECIPES and read_recipe(name).architecture == "sun-raft":
        steps.append("iterations=[2]")  # the first one's flow input is zero, and trains nothing
    recipe = read_recipe(name, SMALL_OVERRIDES + steps)
    if name not in FULL_NETWORK_RECIPES:
        recipe = recipe.model_copy(update={"architecture": "lite", "network": {"width": 16}, "start": None})
    data = {source: data_paths[source] for source in recipe.source_names if source != "scenes"}
    calls = []
    options = RunOptions(data, on_step=lambda step, total_steps, status: calls.append((step, status)))
    network, info = read_weights(train(recipe, tmp_path, options))

    assert [step for step, _ in calls] == list(range(1, recipe.steps + 1)) and "skipped" not in calls[-1][1]
    assert info.architecture == recipe.architecture and info.training_data
    before = build_initial_network(recipe)[0].state_dict()
    frozen = list(recipe.stages.values())[-1].frozen
    for key, weight in network.named_parameters():
        if weight.ndim == 4:
            assert torch.equal(weight, before[key]) == (key.partition(".")[0] in frozen), key


# The settings that both of the authors' releases share: source, steps, log2 zoom, flips, visibility, and the start of
# self-supervision.
SHARED_SETTINGS = {
    "chairs": ("chairs", 75_000, (0, 0.6), True, "range-map", 0.4),
    "sintel": ("sintel-test", 20_000, (-0.2, 0.6), True, "range-map", 0),
    "kitti": ("kitti-multiview", 15_000, (-0.2, 0.4), False, "forward-backward", 0),
}
# Batch, loss group, learning rate, crop, smoothness order and weight, and self-supervision weight and γ.
NETWORK_SETTINGS = {
    ("sun-raft", "chairs"): (8, 4, 3e-4, (368, 496), 1, 2, 1.2, 0.95),
    ("sun-raft", "sintel"): (6, 3, 1.25e-4, (368, 496), 1, 5, 1.2, 0.95),
    ("sun-raft", "kitti"): (6, 3, 3e-4, (296, 696), 2, 0.5, 0.9, 0.7),
    ("muun-raft", "chairs"): (6, 2, 2e-4, (352, 448), 1, 2, 1.2, 0.95),
    ("muun-raft", "sintel"): (6, 2, 1.25e-4, (352, 448), 1, 8, 1.2, 0.95),
    ("muun-raft", "kitti"): (6, 2, 1e-4, (288, 704), 2, 2, 0.3, 0.95),
}


@pytest.mark.parametrize(("architecture", "last_stage"), NETWORK_SETTINGS)
def test_paper_recipes_match_the_releases(architecture, last_stage):
    recipe = read_recipe(f"{architecture}-{last_stage}")
    assert recipe.architecture == architecture and list(recipe.stages) == list(dict.fromkeys(["chairs", last_stage]))
    for name, stage in recipe.stages.items():
        crop, loss, optimizer = stage.data.crop, stage.loss, stage.optimizer
        smoothness, student = loss.smoothness, loss.self_supervision
        actual = (*stage.data.sources, stage.steps, crop.zoom.scale, crop.flips, loss.visibility, student.start)
        assert actual == SHARED_SETTINGS[name]
        actual = (stage.batch, stage.group, optimizer.learning_rate, crop.size, smoothness.order, smoothness.weight)
        assert (*actual, student.weight, student.gamma) == NETWORK_SETTINGS[architecture, name]
        assert stage.iterations == {"sun-raft": (12,), "muun-raft": (4, 4, 4)}[architecture]
        assert (optimizer.schedule, optimizer.weight_decay, optimizer.clip) == ("one-cycle", 1e-4, 1)
        assert (loss.gamma, student.ramp, student.mask, stage.freeze_batch_norm) == (0.8, 0.1, "own", False)


@pytest.mark.parametrize(
    ("name", "crop_size", "smoothness"),
    [("chairs", (384, 512), (1, 4)), ("sintel", (368, 496), (1, 5)), ("kitti", (296, 696), (2, 2))],
)
def test_smurf_recipes_have_smurf_settings(name, crop_size, smoothness):
    recipe = read_recipe(f"smurf-{name}")
    data, loss, optimizer = (getattr(recipe.stages[name], table) for table in ("data", "loss", "optimizer"))
    assert recipe.architecture == "sun-raft" and recipe.stages["chairs"].optimizer.learning_rate == 2e-4
    assert (data.crop.size, data.crop.margin, data.student.geometry) == (crop_size, (100, 200), "fixed")
    assert (loss.smoothness.order, loss.smoothness.weight) == smoothness
    assert (loss.self_supervision.weight, loss.self_supervision.gamma) == (0.3, 0.8)
    assert (optimizer.schedule, optimizer.weight_decay) == ("smurf", 0)


@pytest.mark.parametrize("name", SHARED_SETTINGS)
def test_sun_raft_as_released_differs_only_in_the_mask(name):
    default_recipe, released = read_recipe(f"sun-raft-{name}"), read_recipe(f"sun-raft-{name}-as-released")
    expected = [f"stages.{stage}.loss.self_supervision.mask was own, now cross-pair" for stage in default_recipe.stages]
    assert diff_recipes(default_recipe, released) == expected


def test_cross_pair_mask_rejects_groups_of_one_pair():
    with pytest.raises(SoluneError, match="at least 2 pairs in a group, got 1"):
        build_initial_network(read_recipe("lite-paper", ["group=1", "loss.self_supervision.mask=cross-pair"]))


def test_muun_raft_as_released_differs_in_mask_and_smoothness():
    assert diff_recipes(read_recipe("muun-raft-sintel"), read_recipe("muun-raft-sintel-as-released")) == [
        "stages.chairs.loss.self_supervision.mask was own, now cross-pair",
        "stages.sintel.loss.smoothness.weight was 8.0, now 2.0",
        "stages.sintel.loss.self_supervision.mask was own, now cross-pair",
    ]


def test_new_sources_replace_the_old_ones():
    assert read_recipe("lite-paper", ["data.sources={footage=1}"]).source_names == ["footage"]


def test_later_bases_take_precedence_and_keep_the_stage_order():
    stages = read_recipe("smurf-kitti").stages
    assert list(stages) == ["chairs", "kitti"] and stages["chairs"] == read_recipe("smurf-chairs").stages["chairs"]


def test_self_supervision_rises_over_a_tenth_of_the_stage():
    settings = read_recipe("muun-raft-chairs").stages["chairs"].loss.self_supervision
    assert [settings.get_weight(progress) for progress in (0, 0.4, 0.45, 0.5, 1)] == pytest.approx(
        [0, 0, 0.6, 1.2, 1.2]
    )


@given(st.integers(2, 200_000))
def test_steps_rescale_the_whole_schedule(steps):
    chairs, sintel = (stage.steps for stage in read_recipe("muun-raft-sintel", steps=steps).stages.values())
    assert chairs + sintel == steps and sintel >= 1 and abs(chairs - steps * 75 / 95) <= 1


@pytest.mark.parametrize("steps", [10, 333])
def test_one_cycle_schedule_matches_pytorch(steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 2e-4, steps + 100, pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    for step in range(steps):
        assert OptimizerSettings().get_learning_rate(step, steps) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_smurf_schedule():
    rates = [
        OptimizerSettings(schedule="smurf").get_learning_rate(step, 75_000) for step in (0, 62_499, 62_500, 65_000)
    ]
    assert rates == [2e-4, 2e-4, 1e-4, 5e-5]


def test_baseline_learning_rates_match_the_published_schedules():
    def get_rates(recipe, stage, steps):
        stage = read_recipe(recipe).stages[stage]
        return [stage.optimizer.get_learning_rate(step, stage.steps) for step in steps]

    assert get_rates("uflow-kitti", "uflow", (0, 1_000_000, 1_100_000, 1_200_000)) == pytest.approx(
        [1e-4, 1e-4, 1e-6, 1e-8]
    )
    for stage in ("chairs-brightness", "kitti-student"):
        assert get_rates("ddflow-kitti", stage, (0, 79_999, 80_000)) == [1e-4, 1e-4, 5e-5]
    assert get_rates("smurf-multi-frame-kitti", "multi-frame", (24_999, 25_000, 26_000)) == [2e-4, 1e-4, 5e-5]
    assert [stage.steps for stage in read_recipe("smurf-multi-frame-sintel").stages.values()] == [
        75_000,
        15_000,
        30_000,
    ]


def test_recipe_with_bom_and_crlf_is_read(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('base = "muun-raft-chairs"\r\n[stages.chairs]\r\nbatch = 8\r\n'.encode("utf-8-sig"))
    assert diff_recipes(read_recipe("muun-raft-chairs"), read_recipe(path)) == ["stages.chairs.batch was 6, now 8"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "lite"\nsed = 1', "unknown key sed: expected one of format, description"),
        ('base = "muun-raft-chairs"\n[stages.chairs.loss]\ngama = 1', "stages.chairs.loss.gama: expected one of gamma"),
        ('base = "muun-raft-chairs"\n[stages.chairs]\nbatch = 5', "must be a multiple of group"),
        ('base = "mine.toml"', "is its own base"),
        ('base = "nothing"', "expected a TOML file or one of"),
        ("[[stages]]\nsteps = 1", "each stage as a table"),
        ("format = 2", "unsupported format version 2"),
        ("architecture = lite", "not valid TOML"),
        ("", "architecture is missing"),
        (
            'base = "ddflow-chairs"\n[stages.chairs-census.loss.labels]\nweight = 1\nteacher = "stage:x"',
            "no earlier stage",
        ),
        ('base = "lite-paper"\n[stages.scenes.loss.labels]\nweight = 1', "applies to stored pairs"),
        ('base = "uflow-chairs"\n[stages.uflow.loss.photometric]\nmeasure = "none"', "needs labels"),
        (
            'base = "multi-frame-footage"\n[stages.multi-frame.loss.smoothness]\nweight = 1',
            "set smoothness.weight to 0",
        ),
        ('base = "lite"\narchitecture = "light"', "unknown architecture 'light': expected one of"),
        ('base = "lite-scenes"\n[stages.scenes.loss.terms.curl]', "unknown loss term 'curl'"),
    ],
)
def test_invalid_recipes_are_rejected(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SoluneError, match=message):
        read_recipe(tmp_path / "mine.toml")


def test_command_lists_recipes_and_rejects_missing_data_early(data_paths, tmp_path, capsys):
    assert main(["train"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list_recipe_names()
    command = ["train", "muun-raft-sintel", "-o", str(tmp_path / "run"), "--data", f"chairs={data_paths['chairs']}"]
    assert main(command) == 1 and "--data sintel-test=PATH" in capsys.readouterr().err
    assert main([*command, "--data", f"sintel-test={tmp_path / 'absent'}"]) == 1
    assert "absent" in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lite -o run --frames 1:3", "--frames: has no effect"),
        ("lite -o run --stride 2", "--stride: has no effect"),
        ("lite -o run --pairing pairs", "--pairing: has no effect"),
        ("lite -o run --time-axis Z", "--time-axis: has no effect"),
        ("lite -o run --mask mask.png", "--mask: has no effect"),
        ("lite -o run --data scenes=here", "scenes are generated"),
        ("lite-scenes -o run --steps 5 --set steps=7", "give one of them"),
        ("-o run", "name a recipe"),
        ("--workers 2", "name a recipe"),
        ("lite --resume run", "omit the recipe"),
        ("--resume run", "no run to resume"),
        ("lite -o run --set loss.slow_motion.teacher=absent.safetensors", "slow_motion.teacher: absent"),
        ("multi-frame-footage -o run --data footage={chairs}/data", "three consecutive frames"),
        ("muun-raft-chairs -o run --data chairs={chairs} --validate-every 5", "nothing to validate on"),
    ],
)
def test_ineffective_options_are_rejected_early(arguments, message, data_paths, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *(word.format(**data_paths) for word in arguments.split())]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
