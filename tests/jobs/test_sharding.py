from hypothesis import given
from hypothesis import strategies as st

from solune.jobs.sharding import CHUNK_PAIR_COUNT, assign_shards, get_chunk_index


@given(st.lists(st.integers(0, 500), max_size=8), st.integers(1, 5))
def test_each_chunk_goes_to_one_process_and_loads_are_balanced(lengths, process_count):
    pending = {sequence: list(range(length)) for sequence, length in enumerate(lengths)}
    shards = assign_shards(pending, process_count)
    for sequence, indices in pending.items():
        assigned_ranges = [shard.get(sequence, []) for shard in shards]
        assert sorted(index for assigned_range in assigned_ranges for index in assigned_range) == indices
        assert sum(len(set(map(get_chunk_index, assigned_range))) for assigned_range in assigned_ranges) == len(
            set(map(get_chunk_index, indices))
        )
    loads = [sum(map(len, shard.values())) for shard in shards]
    assert max(loads) - min(loads) <= max(lengths, default=0) / process_count + CHUNK_PAIR_COUNT
