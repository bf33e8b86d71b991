import numpy as np
from torch.utils.data import ConcatDataset, Subset

from stoker.inspection import wrappers

FIRST, SECOND = [10, 11, 12], [20, 21]
NESTED = Subset(ConcatDataset([Subset(FIRST, [2, 0]), SECOND]), [3, 0, -2, 1])


class Named(Subset):
    pass


def test_rows_are_located_where_indexing_finds_them():
    found = {}
    for dataset, positions, rows in wrappers.locate_rows(NESTED, np.arange(4)):
        found |= {position: dataset[row] for position, row in zip(positions, rows, strict=True)}
    for key in range(4):
        dataset, row = wrappers.locate(NESTED, key)
        assert found[key] == dataset[row] == NESTED[key]


def test_inner_datasets_are_listed_and_replaced():
    assert list(wrappers.inner_datasets(NESTED)) == [FIRST, SECOND]
    negated = wrappers.map_datasets(NESTED, lambda values: [-value for value in values])
    assert [negated[key] for key in range(4)] == [-21, -12, -20, -10]


def test_the_match_decides_whether_a_subclass_is_unwrapped():
    dataset = Named(Subset(FIRST, [0]), [0])
    assert wrappers.strip_subsets(dataset) == (FIRST, 2)
    assert wrappers.strip_subsets(dataset, wrappers.exact_type) == (dataset, 0)
