"""An estimator whose flow is known in advance, and whose network records how it was called."""

from types import SimpleNamespace

import torch

from solune.estimator import Estimator
from solune.networks import FlowNetwork, Prediction, get_network_class
from solune.weights import WeightsInfo

INFO = WeightsInfo(
    architecture="lite", recipe="{}", training_data="none", licence="none", origin="a test [red]", sha256="0" * 64
)


class ConstantFlowNetwork(FlowNetwork):
    """Moves from its initial flow (or zero) to that plus `vector`, in equal steps."""

    multiple = smallest = 8
    warm_starts = True

    def __init__(self, vector, architecture, iterations):
        super().__init__()
        self.vector = torch.nn.Parameter(torch.tensor(vector))
        self.architecture, self.iterations = architecture, iterations
        self.dataset_iterations = get_network_class(architecture).dataset_iterations
        self.calls = []

    def resolve_iterations(self, iterations):
        return (iterations,) if isinstance(iterations, int) else tuple(iterations or self.iterations)

    def refine(self, first, second, iterations, *, start=None, every=False):
        (frames,) = first[0].features
        self.calls.append(SimpleNamespace(first=frames, iterations=iterations, start=start))
        origin = 0 if start is None else 8 * start[0, :, 0, 0]
        count = sum(iterations)
        vectors = [origin + self.vector * (step + 1) / count for step in range(count)]
        estimates = [vector.view(1, 2, 1, 1).expand(1, 2, *frames.shape[2:]) for vector in vectors]
        return Prediction(estimates if every else estimates[-1:], estimates[-1][..., ::8, ::8] / 8)


def make_constant_estimator(vector=(2.0, -1.0), architecture="lite", iterations=(2,)):
    estimator = Estimator(ConstantFlowNetwork(vector, architecture, iterations), INFO, "cpu", "fp32")
    estimator.predictor.hold_still = False  # Its flow is independent of the frames.
    return estimator
