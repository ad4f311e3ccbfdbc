"""Operations on rows that belong to consecutive groups, such as the sentences of several notes."""

from typing import Literal

import torch
from torch.nn import functional


def pool_groups(rows: torch.Tensor, group_indices: torch.Tensor, reduction: Literal["amax", "mean"]) -> torch.Tensor:
    initial = rows.new_zeros(int(group_indices[-1]) + 1, rows.shape[1])
    return initial.scatter_reduce(0, group_indices[:, None].expand_as(rows), rows, reduction, include_self=False)


def concatenate_neighbours(rows: torch.Tensor, group_indices: torch.Tensor) -> torch.Tensor:
    """Concatenate each row with the previous and next rows, using zeros across a group boundary."""
    is_same_group = functional.pad(group_indices[1:] == group_indices[:-1], (1, 1))[:, None]
    return torch.cat([rows.roll(1, 0) * is_same_group[:-1], rows, rows.roll(-1, 0) * is_same_group[1:]], 1)


def normalize_groups(values: torch.Tensor, group_indices: torch.Tensor) -> torch.Tensor:
    """Scale the 1-dimensional `values` to an L2 norm of at most 1 in each group."""
    return values / group_indices.bincount(values.square()).sqrt().clamp_min(1)[group_indices]
