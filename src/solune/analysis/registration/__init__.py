"""Registration of every frame to a reference.

`job` reads and writes files around `alignment.register`, which works on arrays. `aligner` estimates a frame's `motion`:
`matching` and the network turn two `images` into constraints on the flow, and `fitting` solves them for a model.
"""

from solune.analysis.registration.alignment import AlignedFrame, register
from solune.analysis.registration.job import write_registered

__all__ = ["AlignedFrame", "register", "write_registered"]
