"""Clouds for the tests, and oracles in NumPy that share no code with the operators."""

from itertools import pairwise

import numpy as np
import torch
from hypothesis import strategies as st

# On both sides of a tile (16 points) and of a node (256).
SIZES = [0, 1, 2, 5, 15, 16, 17, 33, 100, 255, 256, 257, 600]
KINDS = ["uniform", "lattice", "identical", "clustered", "planar", "sorted line", "outlier"]


def cloud(kind, size, seed=0):
    random = np.random.default_rng(seed)
    points = random.random((size, 3))
    if kind == "lattice":  # duplicates, and exact ties between distinct points
        points = np.floor(points * 4) / 4
    elif kind == "identical":
        points[:] = 0.5
    elif kind == "clustered":
        points = np.round(points) + points * 10.0 ** random.integers(-6, 0, (size, 1))
    elif kind == "planar":
        points[:, 2] = 0
    elif kind == "sorted line":
        points = np.sort(points, axis=0) * [1, 0, 0]
    elif kind == "outlier":
        points[size // 2 :][:1] = -1e17
    return torch.tensor(points, dtype=torch.float32)


def pack(clouds):
    return torch.cat(clouds), torch.tensor([0, *map(len, clouds)]).cumsum(0)


def on_a_line(*xs):
    return torch.tensor([[x, 0, 0] for x in xs], dtype=torch.float32).reshape(-1, 3)


@st.composite
def batches(draw, backend, clouds=None):
    """(points, offsets) of a ragged batch."""
    count = clouds or draw(st.integers(1, 4))
    sizes = st.sampled_from(backend.size(SIZES, [33, 0, 1, 5, 16, 17, 70]))
    one = st.builds(cloud, st.sampled_from(KINDS), sizes, st.integers(0, 999))
    return pack([draw(one) for _ in range(count)])


@st.composite
def searches(draw, backend):
    """(points, queries, offsets, query_offsets), with the queries near or far."""
    points, offsets = draw(batches(backend))
    queries, query_offsets = draw(batches(backend, len(offsets) - 1))
    return points, queries + draw(st.sampled_from([0, 0, 0.25, 1000])), offsets, query_offsets


def _squared(points, query):
    x, y, z = (points - query).T
    return x * x + y * y + z * z


def _each_query(points, queries, offsets, query_offsets):
    points, queries = points.numpy(), queries.numpy()
    bounds = zip(pairwise(offsets.tolist()), pairwise(query_offsets.tolist()), strict=True)
    for (start, stop), rows in bounds:
        for row in range(*rows):
            yield row, start, _squared(points[start:stop], queries[row])


def brute_knn(points, queries, offsets, query_offsets, k, radius=np.inf):
    indices = np.full((len(queries), k), -1)
    distances = np.full((len(queries), k), np.inf, np.float32)
    for row, start, squared in _each_query(points, queries, offsets, query_offsets):
        nearest = np.argsort(squared, kind="stable")[:k]
        nearest = nearest[np.sqrt(squared[nearest]) < np.float32(radius)]
        indices[row, : len(nearest)] = start + nearest
        distances[row, : len(nearest)] = np.sqrt(squared[nearest])
    return torch.from_numpy(indices), torch.from_numpy(distances)


def brute_ball_query(points, queries, offsets, query_offsets, k, radius):
    indices = np.full((len(queries), k), -1)
    for row, start, squared in _each_query(points, queries, offsets, query_offsets):
        inside = np.flatnonzero(np.sqrt(squared) < np.float32(radius))[:k]
        indices[row, : len(inside)] = start + inside
    return torch.from_numpy(indices)


def brute_fps(points, offsets, counts):
    samples = []
    for (start, stop), count in zip(pairwise(offsets.tolist()), counts, strict=True):
        own = points[start:stop].numpy()
        left, gaps = np.arange(len(own)), np.full(len(own), np.inf)
        for _ in range(min(count, len(own))):
            place = gaps.argmax()
            samples.append(start + left[place])
            gaps = np.minimum(gaps, _squared(own[left], own[left[place]]))
            left, gaps = np.delete(left, place), np.delete(gaps, place)
        samples += [-1] * (count - len(own))
    return torch.tensor(samples, dtype=torch.int64)
