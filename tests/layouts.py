"""Tiny data sets in the official layouts, written without solune's own code.

Each function fills `root` and returns it. A texture translates by `MOTION` pixels per frame, which is every label.
"""

import cv2
import h5py
import numpy as np

MOTION = (2, -1)  # u, v
SIZE = (32, 48)


def make_translating_frames(count, size, seed):
    """`count` frames of one texture, which moves by MOTION from each to the next."""
    (height, width), (u, v) = size, MOTION
    margin = count * max(abs(u), abs(v))
    noise = np.random.default_rng(seed).random((height + 2 * margin, width + 2 * margin, 3), dtype=np.float32)
    texture = cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 1.5), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return [texture[margin - i * v :, margin - i * u :][:height, :width] for i in range(count)]


def make_true_flow(size):
    return np.full((*size, 2), MOTION, dtype=np.float32)


def make_left_columns_mask(size, count):
    mask = np.zeros(size, dtype=np.uint8)
    mask[:, :count] = 255
    return mask


def write_array(path, array):
    """An image, or flow as .flo or .flo5."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".flo5":
        with h5py.File(path, "w") as file:
            file["flow"] = array
    else:
        assert (cv2.writeOpticalFlow if path.suffix == ".flo" else cv2.imwrite)(str(path), array)


def write_kitti_flow(path, flow, known):
    write_array(path, np.dstack([known, flow[..., ::-1] * 64 + 32768]).astype(np.uint16))


def write_chairs(root, size=SIZE, pairs=4, split_file=True, labels=True):
    """The last pair is the validation split."""
    for number in range(1, pairs + 1):
        for index, frame in enumerate(make_translating_frames(2, size, number), 1):
            write_array(root / f"data/{number:05}_img{index}.ppm", frame)
        if labels:
            write_array(root / f"data/{number:05}_flow.flo", make_true_flow(size))
    if split_file:
        (root / "FlyingChairs_train_val.txt").write_text("1\n" * (pairs - 1) + "2\n")
    return root


def write_sintel(root, size=SIZE, split="training", scenes=2, frames=3):
    """`split` is "training" or "test". The 4 left columns are marked occluded."""
    for scene in range(1, scenes + 1):
        for number, frame in enumerate(make_translating_frames(frames, size, scene), 1):
            name = f"scene_{scene}/frame_{number:04}"
            write_array(root / split / f"clean/{name}.png", frame)
            write_array(root / split / f"final/{name}.png", cv2.blur(frame, (3, 3)))
            if split == "training" and number < frames:
                write_array(root / split / f"flow/{name}.flo", make_true_flow(size))
                write_array(root / split / f"occlusions/{name}.png", make_left_columns_mask(size, 4))
    return root


def write_kitti(root, size=SIZE, split="training", year=2015, pairs=2):
    """`split` is "training" or "testing". The top row is unknown, 4 left columns are occluded and 8 are foreground."""
    images = "image_2" if year == 2015 else "colored_0"
    known = np.ones(size, dtype=bool)
    known[0] = False
    for number in range(pairs):
        for index, frame in enumerate(make_translating_frames(2, size, number), 10):
            write_array(root / split / f"{images}/{number:06}_{index}.png", frame)
        if split == "training":
            name = f"{number:06}_10.png"
            write_kitti_flow(root / split / "flow_occ" / name, make_true_flow(size), known)
            write_kitti_flow(
                root / split / "flow_noc" / name, make_true_flow(size), known & (make_left_columns_mask(size, 4) == 0)
            )
            if year == 2015:
                write_array(root / split / "obj_map" / name, make_left_columns_mask(size, 8) // 255)
    return root


KITTI_CAMERAS = [f"{split}/image_{camera}" for split in ("training", "testing") for camera in (2, 3)]


def write_kitti_multiview(root, size=SIZE, sequences=2, frames=3, directories=("testing/image_2",)):
    for number in range(sequences):
        for index, frame in enumerate(make_translating_frames(frames, size, number)):
            for directory in directories:
                write_array(root / f"{directory}/{number:06}_{index:02}.png", frame)
    return root


def write_middlebury(root, size=SIZE):
    """Two labeled pairs, in each of which one pixel is unknown, and a pair without a label."""
    flow = make_true_flow(size)
    flow[0, 0] = 1e10
    for seed, name in enumerate(["Grove2", "Venus", "Beanbags"]):
        for index, frame in enumerate(make_translating_frames(2, size, seed), 10):
            write_array(root / f"other-data/{name}/frame{index}.png", frame)
        if name != "Beanbags":
            write_array(root / f"other-gt-flow/{name}/flow10.flo", flow)
    return root


def write_spring(root, size=SIZE, frames=3):
    flow = make_true_flow((2 * size[0], 2 * size[1]))
    for seed, camera in enumerate(["left", "right"]):
        for number, frame in enumerate(make_translating_frames(frames, size, seed), 1):
            write_array(root / f"train/0001/frame_{camera}/frame_{camera}_{number:04}.png", frame)
            for direction, sign, excluded in [("FW", 1, frames), ("BW", -1, 1)]:
                if number != excluded:
                    kind = f"flow_{direction}_{camera}"
                    write_array(root / f"train/0001/{kind}/{kind}_{number:04}.flo5", sign * flow)
    return root


def write_pair_directories(root, size=SIZE, pairs=2):
    """Gray pairs with their flow beside them, one in each subdirectory."""
    for number in range(pairs):
        for index, frame in enumerate(make_translating_frames(2, size, number), 1):
            write_array(root / f"case{number}/shot_001_img{index}.tif", frame[..., 0])
        write_array(root / f"case{number}/shot_001_flow.flo", make_true_flow(size))
    return root
