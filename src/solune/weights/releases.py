"""The weights that the paper's authors released."""

from typing import NamedTuple

HOST = "https://github.com/cv-stuttgart"


class Release(NamedTuple):
    """One released checkpoint."""

    project: str
    split: str  # as in the file name
    training_data: str
    licence: str
    sha256: str | None  # as reported by third parties

    @property
    def file_name(self) -> str:
        return f"{self.project}_{self.split}.pth"

    @property
    def url(self) -> str:
        return f"{HOST}/{self.project}/releases/download/v1.0.0/{self.file_name}"


_SINTEL_TRAINING_DATA = "FlyingChairs, then Sintel's test frames, without labels"
_KITTI_TRAINING_DATA = "FlyingChairs, then KITTI 2015's multi-view test frames, without labels"
_LICENSE = "CC BY-NC-SA 3.0 (non-commercial use only)"

RELEASES = {
    f"{release.project}-{release.split.removesuffix('-test')}".lower(): release
    for release in (
        Release("Muun-RAFT", "sintel-test", _SINTEL_TRAINING_DATA, _LICENSE, None),
        Release(
            "Sun-RAFT", "sintel-test", _SINTEL_TRAINING_DATA, _LICENSE,
            "18c034bc267434f7407dfbf4e4b075a723ebd9ee61bbf230a23704d50f7fb1b6",
        ),
        Release(
            "Sun-RAFT", "kitti-test", _KITTI_TRAINING_DATA, _LICENSE,
            "a53af7c26edf8553db429307a478dcc2d0b63eb144f2e1d67c33f82040848548",
        ),
    )
}  # fmt: skip
