import random

import pytest

from processor.messages.partitioning import partition_of, partitions_of

# What Utils.murmur2 gives in Apache Kafka's Java client.
JAVA = {
    b"": 275646681,
    b"21": -973932308,
    b"abc": 479470107,
    b"foobar": -790332482,
    b"a-little-bit-long-string": -985981536,
    b"a-little-bit-longer-string": -1486304829,
    b"lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
}


@pytest.mark.parametrize("partitions", [1, 12, 2**31 - 1])
@pytest.mark.parametrize("copies", [1, 50], ids=["one by one", "as an array"])
def test_places_keys_as_java_does(partitions, copies):
    expected = [(murmur2 & 0x7FFFFFFF) % partitions for murmur2 in JAVA.values()]
    assert partitions_of(list(JAVA) * copies, partitions) == expected * copies


def test_an_array_agrees_with_single_keys_of_any_length_and_bytes():
    rng = random.Random(1)
    keys = [bytes(rng.choices(b"\0\0\x7f\x80\xffab", k=length)) for length in [*range(20), 255, 256] * 30]
    assert partitions_of(keys, 1009) == [partition_of(key, 1009) for key in keys]
