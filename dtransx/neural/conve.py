"""ConvE's layers. ``models/conve.py`` declares the model."""

from math import isqrt

import torch
from torch import Tensor, nn

_KERNEL = 3
# Of the ReLU of a standard normal number, 1 / sqrt(2 pi). It is subtracted from the queries, which
# would otherwise all point one way, so that every step overshoots along it.
_MEAN = 0.4


class ConvE(nn.Module):
    """The entity and the relation are stacked as one image, convolved, and projected to a query."""

    def __init__(self, dim: int, channels: int, dropouts: tuple[float, float, float]) -> None:
        super().__init__()
        # Each vector is about twice as wide as high, such as 10 by 20, so the image is square.
        half = max(rows for rows in range(1, isqrt(dim // 2) + 2) if dim % rows == 0)
        self.height, self.width = 2 * half, dim // half
        kernel = min(_KERNEL, self.height), min(_KERNEL, self.width)
        pixels = (self.height - kernel[0] + 1) * (self.width - kernel[1] + 1)
        # A batch norm cancels any bias before it.
        self.image_norm = nn.BatchNorm1d(1)
        self.conv = nn.Conv2d(1, channels, kernel, bias=False)
        self.maps_norm = nn.BatchNorm2d(channels)
        self.linear = nn.Linear(pixels * channels, dim, bias=False)
        self.query_norm = nn.BatchNorm1d(dim)
        self.image_dropout = nn.Dropout(dropouts[0])
        self.maps_dropout = nn.Dropout2d(dropouts[1])
        self.query_dropout = nn.Dropout(dropouts[2])

    def forward(self, entity: Tensor, relation: Tensor) -> Tensor:
        image = self.image_dropout(self.image_norm(torch.cat([entity, relation], dim=1)[:, None]))
        # With channels last in memory, a CPU takes a third of the time for these three layers.
        image = image.view(-1, self.height, self.width, 1).permute(0, 3, 1, 2)
        maps = self.maps_dropout(self.maps_norm(self.conv(image)).relu_())
        query = self.linear(maps.permute(0, 2, 3, 1).flatten(1))
        return self.query_norm(self.query_dropout(query)).relu() - _MEAN
