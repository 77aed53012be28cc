import numpy as np

from solune.data import fingerprint as fingerprints


def test_large_source_is_hashed_from_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_HASHED_BYTES", 640)
    monkeypatch.setattr(fingerprints, "MAX_HASHED_FILES", 4)
    files, rng = [tmp_path / str(index) for index in range(10)], np.random.default_rng(0)
    for path in files:
        path.write_bytes(rng.bytes(1000))
    recorded, read_blocks = [], fingerprints._read_blocks

    def record_blocks(*arguments):
        blocks = list(read_blocks(*arguments))
        recorded.extend(blocks)
        return blocks

    monkeypatch.setattr(fingerprints, "_read_blocks", record_blocks)
    hashes = [fingerprints.compute_fingerprint(files)]
    assert sum(map(len, recorded)) == 640
    files[-1].write_bytes(rng.bytes(1000))
    hashes.append(fingerprints.compute_fingerprint(files))
    files[1].write_bytes(rng.bytes(999))  # which is not opened
    hashes.append(fingerprints.compute_fingerprint(files))
    assert len(set(hashes)) == 3 and fingerprints.compute_fingerprint(files) == hashes[-1]
