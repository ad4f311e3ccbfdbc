"""Gradient-boosted tree inference, with per-input attribution along each decision path.

LightGBM trains the trees. Its predictor traverses one tree per row; this one evaluates each split for 64 rows at a
time, using bit masks.
"""

import json
import re
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import embedding_bag

from tocsin_models.risk.features import Floats

MAX_LEAVES = 24
_WORD_BITS = 64
_ROW_BATCH_SIZE = 512
_MISSING_IS_NAN, _DEFAULT_LEFT = 8, 2
_Ints = NDArray[np.int64]


class _Nodes(NamedTuple):
    """The nodes of all trees in breadth-first order, starting with the roots in tree order."""

    levels: list[slice]
    parent: _Ints
    test: _Ints
    """Index of the parent's split test. For a right child, the test count is added to select its negation."""
    feature: _Ints
    value: NDArray[np.float64]
    leaves: _Ints
    """[MAX_LEAVES, trees] node indices. An unused leaf has the index one past the last node."""
    test_rows: _Ints
    """Per test: 2 * feature index, plus 1 if a missing value passes the test."""
    thresholds: Floats


def _parse_nodes(text: str) -> _Nodes:
    def parse_field(name: str, dtype: Any = np.int64) -> NDArray[Any]:
        return np.array(" ".join(re.findall(rf"\n{name}=(.*)", text)).split(), dtype)

    leaf_counts = parse_field("num_leaves")
    feature = parse_field("split_feature")
    flags = parse_field("decision_type")
    threshold = parse_field("threshold", float)
    first_leaf = np.cumsum(leaf_counts) - leaf_counts
    first_split = np.cumsum(leaf_counts - 1) - (leaf_counts - 1)
    missing_passes = np.where(flags & _MISSING_IS_NAN, flags & _DEFAULT_LEFT > 0, threshold >= 0)
    # Round each threshold down to float32, which splits float32 features identically.
    rounded = threshold.clip(-3e38, 3e38).astype(np.float32)
    rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    tests, test_indices = np.unique((2 * feature + missing_passes) << 32 | rounded.view(np.uint32), return_inverse=True)
    children = np.stack([parse_field("left_child"), parse_field("right_child")])
    values = np.r_[parse_field("internal_value", float), parse_field("leaf_value", float)]

    # LightGBM encodes a leaf as the bitwise complement of its index.
    tree, node, start = np.arange(len(leaf_counts)), -(leaf_counts == 1).astype(np.int64), 0
    columns, leaves = [(tree * 0, tree * 0, tree * 0)], np.full((MAX_LEAVES, len(leaf_counts)), -1)
    level_values, level_boundaries = [], [0]
    while len(tree):
        is_leaf, node_indices = node < 0, start + np.arange(len(tree))
        level_values.append(
            values[np.where(is_leaf, len(feature) + first_leaf[tree] + ~node, first_split[tree] + node)]
        )
        leaves[~node[is_leaf], tree[is_leaf]] = node_indices[is_leaf]
        level_boundaries.append(start := start + len(tree))
        split = (first_split[tree] + node)[~is_leaf]
        test = np.r_[test_indices[split], test_indices[split] + len(tests)]
        columns.append((np.tile(node_indices[~is_leaf], 2), test, np.tile(feature[split], 2)))
        tree, node = np.tile(tree[~is_leaf], 2), children[:, split].ravel()
    parent, test, split_features = map(np.concatenate, zip(*columns, strict=True))
    levels = [slice(*bounds) for bounds in pairwise(level_boundaries)]
    thresholds = tests.astype(np.uint32).view(np.float32)
    return _Nodes(
        levels,
        parent,
        test,
        split_features,
        np.concatenate(level_values),
        leaves % (start + 1),
        tests >> 32,
        thresholds,
    )


class TreeEnsemble:
    """The mean of one or more boosters, each in LightGBM's text format."""

    def __init__(self, boosters: Sequence[str]) -> None:
        self.boosters = boosters

    def __add__(self, other: "TreeEnsemble") -> "TreeEnsemble":
        return TreeEnsemble([*self.boosters, *other.boosters])

    def serialize(self) -> NDArray[np.uint8]:
        return np.frombuffer(bytearray(zlib.compress(json.dumps(self.boosters).encode())), np.uint8)

    @classmethod
    def from_serialized(cls, packed: NDArray[np.uint8]) -> "TreeEnsemble":
        return cls(json.loads(zlib.decompress(packed.tobytes())))

    @cached_property
    def _nodes(self) -> _Nodes:
        return _parse_nodes("".join(self.boosters))

    def _find_leaves(self, features: Floats) -> torch.Tensor:
        """Return [rows, trees] indices into the flattened `leaves` of the leaf that each row reaches."""
        nodes = self._nodes
        row_count, tree_count = len(features), nodes.leaves.shape[1]
        filled = np.where(
            np.isnan(features.T[:, None]), np.array([[np.inf], [-np.inf]], np.float32), features.T[:, None]
        )
        filled = filled.reshape(-1, row_count)
        pass_masks = np.zeros((len(nodes.thresholds), -(-row_count // _WORD_BITS)), np.uint64)
        for word, start in enumerate(range(0, row_count, _WORD_BITS)):
            test_results = np.zeros((len(pass_masks), _WORD_BITS), bool)
            batch = np.ascontiguousarray(filled[:, start : start + _WORD_BITS]).take(nodes.test_rows, 0)
            np.less_equal(batch, nodes.thresholds[:, None], out=test_results[:, : batch.shape[1]])
            pass_masks[:, word] = np.packbits(test_results).view(np.uint64)
        pass_masks = np.concatenate([pass_masks, ~pass_masks])
        node_masks = np.zeros((len(nodes.parent) + 1, pass_masks.shape[1]), np.uint64)
        node_masks[:tree_count] = ~np.uint64(0)
        for level in nodes.levels[1:]:
            node_masks[level] = node_masks.take(nodes.parent[level], 0) & pass_masks.take(nodes.test[level], 0)
        leaf_masks = node_masks.take(nodes.leaves, 0)
        leaf_indices = np.zeros((tree_count, row_count), np.uint8)
        for bit in range(MAX_LEAVES.bit_length()):
            has_bit = np.bitwise_or.reduce(leaf_masks[np.arange(MAX_LEAVES) >> bit & 1 > 0])
            leaf_indices |= np.unpackbits(has_bit.view(np.uint8), 1, row_count) * np.uint8(1 << bit)
        return torch.from_numpy(
            leaf_indices.T.astype(np.int32, "C") * tree_count + np.arange(tree_count, dtype=np.int32)
        )

    def create_explainer(
        self, attribution_weights: Floats, reference: Floats | None = None
    ) -> Callable[[Floats], Floats]:
        """Return a function from features to [rows, 1 + inputs]: the logit, then each input's contribution.

        `attribution_weights` is a [features, inputs] matrix that assigns each feature's contribution to the inputs.
        A split contributes nothing if the `reference` features take the same branch. So a feature that equals its
        reference has no effect, and a monotone feature's effect has the sign of its deviation.
        """
        nodes = self._nodes
        sums = np.zeros((len(nodes.parent) + 1, 1 + attribution_weights.shape[1]), np.float32)
        sums[:-1, 0] = nodes.value
        tested_values = np.nan if reference is None else reference[nodes.test_rows // 2]
        is_reference_branch = np.r_[tested_values <= nodes.thresholds, tested_values > nodes.thresholds]
        for level in nodes.levels[1:]:
            change = (nodes.value[level] - nodes.value[parents := nodes.parent[level]]).astype(np.float32)
            change[is_reference_branch[nodes.test[level]]] = 0
            sums[level, 1:] = sums[parents, 1:] + change[:, None] * attribution_weights[nodes.feature[level]]
        leaf_outputs = torch.from_numpy(sums[nodes.leaves.ravel()] / np.float32(len(self.boosters)))

        def explain_rows(features: Floats) -> Floats:
            batches = np.split(features, range(_ROW_BATCH_SIZE, len(features), _ROW_BATCH_SIZE))
            return np.concatenate(
                [embedding_bag(self._find_leaves(batch), leaf_outputs, mode="sum").numpy() for batch in batches]
            )

        return explain_rows

    def compute_logits(self, features: Floats) -> Floats:
        return self.create_explainer(np.empty((features.shape[1], 0), np.float32))(features)[:, 0]
