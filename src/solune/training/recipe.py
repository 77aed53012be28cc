"""A recipe: all settings that determine a training run's result. The defaults are Muun-RAFT's on FlyingChairs."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from solune.data.samples import DataSettings
from solune.data.scenes import SceneSettings
from solune.networks import get_network_class
from solune.settings import Settings
from solune.training.objective import LossSettings
from solune.training.optimizer import OptimizerSettings
from solune.training.watchdog import CollapseSettings

TERMS_WITH_TEACHER = ("slow_motion", "labels")  # the loss terms that may name a frozen teacher
STAGE_TEACHER_PREFIX = "stage:"  # a teacher "stage:NAME" is the result of that earlier stage


class Stage(Settings):
    """A phase of training with its own data, losses and optimizer."""

    steps: PositiveInt
    batch: PositiveInt = 6  # pairs per step, over all processes
    # The size of a loss group: the pairs that share the census normalizer, the batch-mean mask and batch norm
    # statistics. "process" is each process's whole batch, which is fastest, but results then depend on the world size.
    group: PositiveInt | Literal["process"] = 2
    echo: bool = False  # data echoing: each odd step reuses the previous step's pairs, flipped horizontally
    iterations: tuple[PositiveInt, ...] | None = None  # None selects the network's default
    freeze_batch_norm: bool = False
    frozen: tuple[str, ...] = ()  # the names of submodules that this stage does not train
    data: DataSettings
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()

    @property
    def scenes(self) -> SceneSettings | None:
        """The scene generator's settings, if the stage trains on generated scenes."""
        return self.data.scenes if self.data.sources.get("scenes") else None

    @property
    def teachers(self) -> dict[str, str]:
        """The frozen teachers that the stage names, by loss term."""
        terms = {name: getattr(self.loss, name) for name in TERMS_WITH_TEACHER}
        return {name: term.teacher for name, term in terms.items() if term.weight and term.teacher}

    @property
    def teacher(self) -> str | None:
        """The stage's external teacher, which is not the result of an earlier stage, or None."""
        return next((name for name in self.teachers.values() if not name.startswith(STAGE_TEACHER_PREFIX)), None)

    def get_group_size(self, world_size: int) -> int:
        """Return the number of pairs in a loss group when there are `world_size` processes."""
        return max(1, self.batch // world_size) if self.group == "process" else self.group

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.group != "process" and self.batch % self.group:
            raise ValueError(f"batch ({self.batch}) must be a multiple of group ({self.group})")
        if not any(self.data.sources.values()):
            raise ValueError("data.sources: expected a source with a weight above 0")
        if self.data.student.geometry == "fixed" and 2 * self.data.student.cut >= min(self.data.crop.size):
            raise ValueError(f"data.student.cut ({self.data.student.cut}) must be less than half of data.crop.size")
        if len(set(self.teachers.values())) > 1:
            raise ValueError("loss.slow_motion.teacher and loss.labels.teacher differ; a stage can name one teacher")
        has_stored_source = any(weight for name, weight in self.data.sources.items() if name != "scenes")
        if self.loss.labels.weight and self.scenes and (not has_stored_source or self.loss.labels.frames == 3):
            raise ValueError("loss.labels: applies to stored pairs; for generated scenes, use loss.slow_motion.teacher")
        if self.loss.photometric.measure == "brightness" and any(self.data.crop.margin):
            raise ValueError('data.crop.margin: must be [0, 0] with loss.photometric.measure = "brightness"')
        return self


class Recipe(Settings):
    """A network and the stages that train it. `read_recipe` reads one by name or from a file."""

    format: Literal[1] = 1
    description: str = ""
    architecture: str  # a built-in or registered name
    network: dict[str, bool | int | float | str] = Field({})  # the architecture's options
    start: str | None = None  # the initial weights, by name or file; None selects random ones
    seed: NonNegativeInt = 0
    licence: str = ""  # of the result, in addition to those of the initial weights and the teachers
    collapse: CollapseSettings = CollapseSettings()
    stages: dict[str, Stage] = Field(min_length=1)

    @property
    def steps(self) -> int:
        """The total number of steps."""
        return sum(stage.steps for stage in self.stages.values())

    @property
    def source_names(self) -> list[str]:
        """The data sources that any stage samples from, without duplicates."""
        names = [name for stage in self.stages.values() for name, weight in stage.data.sources.items() if weight]
        return list(dict.fromkeys(names))

    def rescale_steps(self, total_steps: int) -> Self:
        """Return a copy whose stages, and therefore their schedules, are rescaled in proportion to `total_steps`."""
        stages: dict[str, Stage] = {}
        old_end = new_end = 0
        for name, stage in self.stages.items():
            old_end += stage.steps
            later_stage_count = len(self.stages) - len(stages) - 1  # each needs at least one step
            end = min(round(old_end * total_steps / self.steps), total_steps - later_stage_count)
            step_count = max(1, end - new_end)
            stages[name] = stage.model_copy(update={"steps": step_count})
            new_end += step_count
        return self.model_copy(update={"stages": stages})

    def rename_teachers(self, rename: Callable[[str], str]) -> Self:
        """Return a copy with `rename` applied to each external teacher, and without the teachers of disabled terms."""
        stages = {}
        for name, stage in self.stages.items():
            terms = {}
            for term in TERMS_WITH_TEACHER:
                teacher = stage.teachers.get(term)
                if teacher and teacher == stage.teacher:
                    teacher = rename(teacher)
                terms[term] = getattr(stage.loss, term).model_copy(update={"teacher": teacher})
            stages[name] = stage.model_copy(update={"loss": stage.loss.model_copy(update=terms)})
        return self.model_copy(update={"stages": stages})

    def get_teacher_stage_index(self, stage_name: str, term: str) -> int | None:
        """Return the index of the stage at whose start the network is frozen as a teacher.

        Args:
            stage_name: The stage that uses the teacher.
            term: The loss term that uses it, one of `TERMS_WITH_TEACHER`.

        Returns:
            None if the term is disabled, has an external teacher, or has no frozen teacher.

        >>> from solune.training import read_recipe
        >>> recipe = read_recipe("ddflow-chairs")
        >>> [recipe.get_teacher_stage_index(name, "labels") for name in recipe.stages]
        [None, None, 2]
        """
        stage = self.stages[stage_name]
        teacher = stage.teachers.get(term)
        if teacher and teacher.startswith(STAGE_TEACHER_PREFIX):
            return list(self.stages).index(teacher.removeprefix(STAGE_TEACHER_PREFIX)) + 1
        if term == "labels" and stage.loss.labels.weight and not teacher:
            return list(self.stages).index(stage_name)
        return None

    @model_validator(mode="after")
    def _check_teachers(self) -> Self:
        earlier_stages: list[str] = []
        for name, stage in self.stages.items():
            for term, teacher in stage.teachers.items():
                if teacher.startswith(STAGE_TEACHER_PREFIX) and teacher not in earlier_stages:
                    choices = ", ".join(earlier_stages) or "there is none"
                    raise ValueError(f"stages.{name}.loss.{term}.teacher: {teacher} is no earlier stage ({choices})")
            earlier_stages.append(STAGE_TEACHER_PREFIX + name)
        return self

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, architecture: str) -> str:
        get_network_class(architecture)
        return architecture
