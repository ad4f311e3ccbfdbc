"""Checks that an image is an upright frontal chest X-ray with bright bone, independently of the scoring model.

The network classifies the pose of eight transformed copies. Its predictions agree only for a chest X-ray, so it also
rejects image types that were absent from training.
"""

from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from tocsin_models.common.weights import load_weights
from tocsin_models.imaging.input_check_result import POSE_SHAPE, InputCheckResult, classify_pose
from tocsin_schemas.tensors import THUMBNAIL_PX

NON_CHEST_CLASS = 16
"""Follows the classes of POSE_SHAPE."""
_CHANNEL_COUNTS = (1, 16, 32, 64, 96)


def apply_pose(thumbnails: torch.Tensor, inversion: int, quarter_turns: int) -> torch.Tensor:
    return (1 - thumbnails if inversion else thumbnails).rot90(quarter_turns, (-2, -1))


class InputCheckNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [
            nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU()
            )
            for in_channels, out_channels in pairwise(_CHANNEL_COUNTS)
        ]
        feature_count = _CHANNEL_COUNTS[-1] * (THUMBNAIL_PX >> len(stages)) ** 2
        self.layers = nn.Sequential(
            *stages, nn.Flatten(), nn.Linear(feature_count, 96), nn.ReLU(), nn.Linear(96, NON_CHEST_CLASS + 1)
        )

    @classmethod
    def load(cls, path: Path) -> "InputCheckNetwork":
        network = cls()
        network.load_state_dict(load_weights(path).tensors)
        return network.eval()

    def forward(self, thumbnails: torch.Tensor) -> torch.Tensor:
        centred = thumbnails - thumbnails.mean((1, 2), keepdim=True)
        logits: torch.Tensor = self.layers((centred / (centred.std((1, 2), keepdim=True) + 1e-3)).unsqueeze(1))
        return logits

    def compute_pose_probabilities(self, thumbnails: torch.Tensor) -> torch.Tensor:
        """Map uint8 thumbnails to [images, *POSE_SHAPE]. The remainder to 1 is the non-chest probability."""
        poses = [(inversion, quarter_turns) for inversion in range(2) for quarter_turns in range(4)]
        probabilities = self(torch.cat([apply_pose(thumbnails / 255, *pose) for pose in poses])).softmax(1)[
            :, :NON_CHEST_CLASS
        ]
        probabilities_by_pose = probabilities.reshape(len(poses), -1, *POSE_SHAPE)
        return torch.stack(
            [
                pose_probabilities.roll((-inversion, -quarter_turns), (1, 2))
                for pose_probabilities, (inversion, quarter_turns) in zip(probabilities_by_pose, poses, strict=True)
            ]
        ).mean(0)

    def classify_thumbnails(self, thumbnails: torch.Tensor) -> list[InputCheckResult]:
        batch_probabilities = self.compute_pose_probabilities(thumbnails.to(next(self.parameters()).device))
        return [classify_pose(probabilities) for probabilities in batch_probabilities.detach().cpu().numpy()]
