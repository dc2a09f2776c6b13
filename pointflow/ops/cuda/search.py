"""Finds the k best points for each query: the nearest, or the first in storage order.

A program is one warp with one block of queries. Programs share nothing that they write.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda import shortlist, tree
from pointflow.ops.cuda.curve import Curve
from pointflow.ops.cuda.geometry import (
    EXACT,
    LAST_KEY,
    bounding_box,
    load_points,
    squared_gap,
    squared_length,
)
from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.queries import own_share, share_out
from pointflow.ops.cuda.tree import Level, Tree, load_boxes

# Keys that fit in a warp's registers. A larger k leaves room for fewer queries.
MOST_KEYS = 1024
WARP = 32


def search(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    limit: float,
    indices: Tensor,
    distances: Tensor | None,
    prune: bool,
) -> None:
    """Fills (M, k) `indices` and `distances`. With no `distances`, points rank by index alone."""
    if len(queries) == 0:
        return
    own_points = queries is points and query_offsets == offsets
    points = points.contiguous()
    queries = points if own_points else queries.contiguous()
    k = indices.shape[1]
    slots = max(4, triton.next_power_of_2(k))
    size = min(WARP, MOST_KEYS // slots)
    table, programs = share_out(offsets, query_offsets, size, points.device)
    shared = (queries, table, len(offsets) - 1, k, limit, indices, distances)
    options = {"SIZE": size, "SLOTS": slots, "TILE": tree.TILE, "num_warps": 1, **EXACT}
    if not prune or len(points) == 0:
        launch(_search_all, programs, *shared, points, **options)
        return
    curve = Curve(points)
    places, order = curve.sort(points, table[1])
    query_places, query_order = (places, order) if own_points else curve.sort(queries, table[2])
    homes = torch.searchsorted(places, query_places)
    index = (query_order, homes, tree.build(points, order))
    launch(_search_tree, programs, *shared, *index, FAN=tree.FAN, **options)


@triton.jit
def _rank_points(
    points: tl.tensor,
    row: tl.tensor,
    index: tl.tensor,
    present: tl.tensor,
    query: tl.tuple,
    limit: tl.tensor,
    BY_INDEX: tl.constexpr,
) -> tl.tensor:
    """(points, queries) keys."""
    x, y, z = load_points(points, row[:, None], present[:, None])
    squared = squared_length(query[0][None, :] - x, query[1][None, :] - y, query[2][None, :] - z)
    return shortlist.rank(squared, index[:, None], present[:, None], limit, BY_INDEX)


@triton.jit
def _rank_boxes(
    level: Level,
    box: tl.tensor,
    present: tl.tensor,
    around: tl.tuple,
    limit: tl.tensor,
    BY_INDEX: tl.constexpr,
) -> tl.tensor:
    """Keys that no point of `box` can beat for a query within `around`. Either may be many."""
    bounds, lowest = load_boxes(level, box, present)
    return shortlist.rank(squared_gap(bounds, around), lowest, present, limit, BY_INDEX)


@triton.jit
def _take(keys: tl.tensor, key: tl.tensor) -> tl.tuple:
    """Where `key` is, the keys without it, and the best of those."""
    place = tl.max(tl.where(keys == key, tl.arange(0, keys.shape[0]), 0), 0)
    keys = tl.where(keys == key, LAST_KEY, keys)
    return place, keys, tl.min(keys, 0)


@triton.jit(do_not_specialize=["queries", "clouds", "k", "points"])
def _search_all(
    queries: tl.tensor,
    table: tl.tensor,
    clouds: tl.int32,
    k: tl.int32,
    limit: tl.float32,
    indices: tl.tensor,
    distances: tl.tensor,
    points: tl.tensor,
    SIZE: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    start, stop, first_query, query_stop = own_share(table, clouds, SIZE)
    query_row = first_query + tl.arange(0, SIZE)
    active = query_row < query_stop
    query = load_points(queries, query_row, active)
    best = shortlist.empty(k, active, SLOTS)
    worst = tl.max(best, 0)
    for first in range(start, stop, TILE):
        row = first + tl.arange(0, TILE).to(tl.int64)
        keys = _rank_points(points, row, row, row < stop, query, limit, distances is None)
        best, worst = shortlist.merge(best, worst, keys)
    shortlist.store(best, indices, distances, query_row, active, k)


@triton.jit(do_not_specialize=["queries", "clouds", "k"])
def _search_tree(
    queries: tl.tensor,
    table: tl.tensor,
    clouds: tl.int32,
    k: tl.int32,
    limit: tl.float32,
    indices: tl.tensor,
    distances: tl.tensor,
    query_order: tl.tensor,
    homes: tl.tensor,
    tree: Tree,
    SIZE: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE: tl.constexpr,
    FAN: tl.constexpr,
) -> None:
    """Visits boxes best first, until none can improve on any query's worst neighbour."""
    BY_INDEX: tl.constexpr = distances is None
    start, stop, first_query, query_stop = own_share(table, clouds, SIZE)
    place = first_query + tl.arange(0, SIZE)
    active = place < query_stop
    query_row = tl.load(query_order + place, active, other=0)
    x, y, z = load_points(queries, query_row, active)
    each, around = (x, y, z, x, y, z), bounding_box(x, y, z, active, 0)
    best = shortlist.empty(k, active, SLOTS)
    worst = tl.max(best, 0)

    first_tile, tile_stop = start // TILE, (stop + TILE - 1) // TILE
    first_node, node_stop = first_tile // FAN, (tile_stop + FAN - 1) // FAN
    # Nodes are taken FAN at a time. Those around the queries go first, to tighten the bounds.
    home = tl.load(homes + first_query) // (TILE * FAN)
    origin = tl.maximum(home - FAN // 2, first_node)
    nodes = tl.where(start < stop, node_stop - first_node, 0)
    for done in range(0, nodes, FAN):
        turn = done + tl.arange(0, FAN)
        batch = _wrap(origin + turn, node_stop, nodes)
        node_keys = _rank_boxes(tree.nodes, batch, turn < nodes, around, limit, BY_INDEX)
        node_key = tl.min(node_keys, 0)
        while node_key < tl.max(worst, 0):
            lane, node_keys, node_key = _take(node_keys, node_key)
            node = _wrap(origin + done + lane, node_stop, nodes)
            # The box around all the queries can be loose, so each is asked before a box is opened.
            hope = _rank_boxes(tree.nodes, node, node < node_stop, each, limit, BY_INDEX)
            if shortlist.improves(hope, worst):
                tiles = node * FAN + tl.arange(0, FAN)
                own = (tiles >= first_tile) & (tiles < tile_stop)
                tile_keys = _rank_boxes(tree.tiles, tiles, own, around, limit, BY_INDEX)
                tile_key = tl.min(tile_keys, 0)
                while tile_key < tl.max(worst, 0):
                    lane, tile_keys, tile_key = _take(tile_keys, tile_key)
                    tile = node * FAN + lane
                    hope = _rank_boxes(tree.tiles, tile, tile < tile_stop, each, limit, BY_INDEX)
                    if shortlist.improves(hope, worst):
                        row = tile * TILE + tl.arange(0, TILE)
                        present = (row >= start) & (row < stop)
                        index = tl.load(tree.indices + row, present, other=0)
                        keys = _rank_points(tree.points, row, index, present, each, limit, BY_INDEX)
                        best, worst = shortlist.merge(best, worst, keys)
    shortlist.store(best, indices, distances, query_row, active, k)


@triton.jit
def _wrap(node: tl.tensor, stop: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.where(node < stop, node, node - count)
