"""PyTorch Geometric's batches, against the library's own."""

import random

import pytest
import torch
from same_batches import assert_as_in_torch, assert_read_whole, assert_same, outcome, ran
from torch.utils import data
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.loader.dataloader import Collater

import stoker
from stoker.fallback import Event

GRAPHS = 18


def graph(names, rng):
    nodes, edges = rng.randint(1, 6), rng.randint(1, 8)
    fields = {
        "x": torch.randn(nodes, 3),
        "pos": torch.randn(nodes, 2).double(),
        "node_label": torch.randint(5, (nodes,)),
        "num_nodes": nodes,
        "edge_index": torch.randint(nodes, (2, edges)),
        "edge_attr": torch.randn(edges, 2, 2),
        "face": torch.randint(nodes, (3, rng.randint(1, 3)), dtype=torch.int32),
        "root_index": torch.tensor(nodes - 1),
        "mask": torch.rand(nodes) < 0.5,
        "y": torch.randn(1, 2),
        "weight": rng.random(),
        "label": rng.randrange(4),
        "smiles": "C" * nodes,
    }
    made = Data()
    for name in names:
        setattr(made, name, fields[name])
    return made


def typed_graph(rng):
    made, authors, papers = HeteroData(), rng.randint(1, 4), rng.randint(1, 5)
    made["paper"].x = torch.randn(papers, 2)
    made["author"].num_nodes, made["author"].age = authors, torch.randn(authors)
    edges = rng.randint(1, 6)
    ends = [torch.randint(count, (edges,)) for count in (authors, papers)]
    made["author", "writes", "paper"].edge_index = torch.stack(ends)
    made["author", "writes", "paper"].edge_attr = torch.randn(edges, 2)
    made.y = torch.randn(1)
    return made


def stored(graphs, transform=None):
    dataset = InMemoryDataset(transform=transform)
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def usual():
    torch.manual_seed(0)
    rng = random.Random(0)
    return [graph(["x", "edge_index", "y"], rng) for _ in range(GRAPHS)]


def contents(batch):
    """All that a batch holds, and the graphs that it comes apart into."""
    stores = [{k: v for k, v in vars(s).items() if k != "_parent"} for s in batch.stores]
    graphs = [
        {key: value.clone() if torch.is_tensor(value) else value for key, value in store.items()}
        for each in batch.to_data_list()
        for store in each.stores
    ]
    return type(batch), stores, graphs


def compared(make, size=4, collater=(), edit=None, **options):
    """Gives stoker's loader. Each side gets a new dataset, and two epochs."""
    loaders = []

    def run(kind):
        dataset, batches = make(), []
        loaders.append(kind(dataset, size, True, collate_fn=Collater(None, *collater), **options))
        for epoch in range(2):
            for number, batch in enumerate(loaders[-1]):
                batches.append(contents(batch))
                if edit and (epoch, number) == (0, 1):
                    edit(dataset)
        return batches

    wanted = outcome(run, data.DataLoader)
    assert_same(outcome(run, stoker.DataLoader), wanted)
    return loaders[-1]


def random_graphs(seed):
    rng = random.Random(seed)
    if seed % 5 == 0:
        return [typed_graph(rng) for _ in range(GRAPHS)]
    others = ["edge_index", "edge_attr", "face", "root_index", "mask", "y", "weight", "label"]
    others.append("smiles")
    names = rng.sample(["x", "pos", "node_label", "num_nodes"], 2) + rng.sample(others, 4)
    rng.shuffle(names)
    return [graph(names, rng) for _ in range(GRAPHS)]


def random_settings(rng):
    return rng.choice([1, 4, 7]), rng.choice([(), (["x", "edge_attr"], ["pos", "mask"])])


@pytest.mark.parametrize("seed", range(15))
def test_stored_graphs_give_the_librarys_batches(seed):
    rng = random.Random(seed)
    pick = rng.choice(
        [
            lambda dataset: dataset,
            lambda dataset: dataset.shuffle()[2:],
            lambda dataset: dataset[:11],
            lambda dataset: data.random_split(dataset, [0.7, 0.3])[0],
        ]
    )
    assert_read_whole(compared(lambda: pick(stored(random_graphs(seed))), *random_settings(rng)))


@pytest.mark.parametrize("seed", range(10))
def test_lists_of_graphs_give_the_librarys_batches(seed):
    tally = ran(compared(lambda: random_graphs(seed), *random_settings(random.Random(seed))))
    assert tally[Event.WHOLE_COLLATION] == tally[Event.SAMPLE_BATCH] > 0


def test_graphs_with_no_edges_and_a_view_for_features():
    def make():
        graphs = usual()
        for each in graphs[::2]:
            each.edge_index = each.edge_index[:, :0]
        dataset = stored(graphs)
        dataset._data.x = dataset._data.x[:, 1:]
        return dataset

    assert_read_whole(compared(make, 1))


@pytest.mark.filterwarnings("ignore:It is not recommended")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "edit", [lambda dataset: dataset._data.x.mul_(2), lambda dataset: dataset.data.pop("y")]
)
def test_edits_show_when_they_would_in_torch(edit, workers):
    loader = compared(lambda: stored(usual()), edit=edit, num_workers=workers)
    assert_read_whole(loader)
    assert ("no worker process" in " ".join(loader.explain().split())) == bool(workers)


@pytest.mark.parametrize("is_stale", [False, True])
def test_graphs_that_the_dataset_has_cached_count(is_stale):
    def make():
        dataset = stored(usual())
        assert dataset[3].y is not None
        dataset._data.y = dataset._data.y + is_stale
        return dataset

    assert bool(ran(compared(make)).reasons) == is_stale


def test_a_transform_runs_as_written():
    def noisy(each):
        each.x = each.x + torch.rand(1)
        return each

    tally = ran(compared(lambda: stored(usual(), noisy)))
    assert tally[Event.WHOLE_COLLATION] == tally[Event.SAMPLE_BATCH] > 0


def test_graphs_with_labels_beside_them_give_the_librarys_batches():
    def run(kind):
        run.loader = kind([(each, 1) for each in usual()], 6, collate_fn=Collater(None, ["x"]))
        return [(contents(graphs), labels) for graphs, labels in run.loader]

    assert_as_in_torch(run)
    assert ran(run.loader)[Event.FUSED_CALL] == 3


class Shifted(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 100 if key == "edge_index" else 0


def test_a_class_with_its_own_increments_is_left_to_the_library():
    tally = ran(compared(lambda: stored([Shifted(**each.to_dict()) for each in usual()])))
    assert not tally[Event.WHOLE_BATCH] and not tally[Event.WHOLE_COLLATION]
    assert any("Shifted" in reason for reason in tally.reasons)


@pytest.mark.parametrize("used", [4, GRAPHS])
def test_a_snapshot_checks_few_cached_graphs(used, monkeypatch):
    monkeypatch.setattr("stoker.adapters.torch_geometric.stored.CHECKED_GRAPHS", 5)

    def make():
        dataset = stored(usual())
        assert len(list(dataset)) == GRAPHS
        return dataset[:used]

    loader = compared(make, num_workers=1)
    assert ("no worker process" in " ".join(loader.explain().split())) == (used == 4)


@pytest.mark.parametrize("workers", [0, 1])
def test_graphs_that_differ_in_a_dtype_are_left_to_the_library(workers):
    graphs = usual()
    for each in graphs[5::2]:
        each.y = each.y.double()

    def run(kind):
        return [*map(contents, kind(graphs, 4, collate_fn=Collater(None), num_workers=workers))]

    assert_as_in_torch(run)
