"""Graphs of patterns. Each node has its `count`, and its `size` in spiking dimensions."""

from collections.abc import Sequence

import networkx as nx
import torch
from torch import Tensor

from mdl_tools.patterns import Patterns


def containment_graph(patterns: Patterns, most: int = 30) -> nx.DiGraph:
    """The commonest patterns, by row, with an edge from each to the smallest that contain it."""
    masks = patterns.masks[:most]
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(masks)))
    inside = (masks[:, None] <= masks).all(-1).fill_diagonal_(False)
    graph.add_edges_from(inside.nonzero().tolist())
    graph = nx.transitive_reduction(graph)
    for row, mask in enumerate(masks):
        graph.nodes[row].update(count=int(patterns.counts[row]), size=int(mask.sum()))
    return graph


def cooccurrence_graph(views: Sequence[Patterns], labels: Tensor, most: int = 15) -> nx.Graph:
    """Each view's commonest patterns, as (view, row), with their commonest class as `label`.

    An edge joins patterns of neighbouring views, and its `count` is the samples that show both.
    """
    graph = nx.Graph()
    for view, patterns in enumerate(views):
        for row, mask in enumerate(patterns.masks[:most]):
            label = int(labels[patterns.index == row].mode().values)
            graph.add_node((view, row), count=int(patterns.counts[row]), size=int(mask.sum()), label=label)
        if view:
            pairs = torch.stack([views[view - 1].index, patterns.index], 1)
            found, counts = pairs[(pairs < most).all(1)].unique(dim=0, return_counts=True)
            for (left, right), count in zip(found.tolist(), counts.tolist(), strict=True):
                graph.add_edge((view - 1, left), (view, right), count=count)
    return graph
