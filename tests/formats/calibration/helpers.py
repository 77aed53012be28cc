from solune.formats.calibration import read_calibration
from solune.formats.containers import open_clips


def read_clip_calibration(path, clip_index=0):
    return read_calibration(open_clips(path)[clip_index])
