"""One pair from uint8 frames to flow in an array, by solune and by its peers."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F

import solune
from solune.networks import build
from solune.sample import FRAMES
from solune.weights import WeightsInfo

Size = tuple[int, int]
Workload = Callable[[], object]

BUNDLED_MODELS = ("fast", "lite", "pro")


def load_sample_pair(size: Size) -> list[np.ndarray]:
    return [
        cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), size[::-1], interpolation=cv2.INTER_AREA)
        for path in FRAMES
    ]


def load_estimator(name: str, device: str, precision: str = "auto") -> solune.Estimator:
    """Load the bundled model `name`, or build that architecture with random weights, which take the same time."""
    if name in BUNDLED_MODELS:
        return solune.load(name, device, precision)
    torch.manual_seed(0)
    network = build(name)
    return solune.Estimator(network, WeightsInfo(network.architecture), device, precision)


def prepare_pair(name: str, precision: str, size: Size, device: str) -> Workload:
    return partial(load_estimator(name, device, precision), *load_sample_pair(size))


def build_torchvision_model(name: str, device: str) -> torch.nn.Module:
    from torchvision.models import optical_flow

    torch.manual_seed(0)
    return getattr(optical_flow, name)().eval().to(device)


def prepare_torchvision(name: str, tuned: bool, size: Size, device: str) -> Callable[[], np.ndarray]:
    """Run torchvision's model `name` as shipped or, if `tuned`, in bf16 and channels-last."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    model, pair = build_torchvision_model(name, device).to(memory_format=layout), load_sample_pair(size)

    def run() -> np.ndarray:
        images = (torch.from_numpy(frame).to(device).permute(2, 0, 1)[None] / 127.5 - 1 for frame in pair)
        padded = (F.pad(image, (0, -size[1] % 8, 0, -size[0] % 8), mode="replicate") for image in images)
        with torch.inference_mode(), torch.autocast(torch.device(device).type, torch.bfloat16, enabled=tuned):
            flow = model(*(image.contiguous(memory_format=layout) for image in padded))[-1]
        return flow[0, :, : size[0], : size[1]].permute(1, 2, 0).float().cpu().numpy()

    return run


def prepare_dis(size: Size, device: str) -> Workload:
    method, pair = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), load_sample_pair(size)
    return lambda: method.calc(*(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair), None)
