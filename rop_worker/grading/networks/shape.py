"""The shape of the networks, and the order of their channels. This module does not import torch.

A bundle's weights fit only this shape. What a bundle may choose is on its card.
"""

from typing import Final

from rop_worker.grading.results import MAPS

# The backbone is a vision transformer, DINOv2.
BACKBONE_ARCHITECTURE: Final = "vit_small_patch14_dinov2"
BACKBONE_BLOCKS = 12
TOKEN_WIDTH = 384
PATCH_SIZE = 14
SMALLEST_GRID = 4  # The patches across a view.
LARGEST_GRID = 37  # The backbone was pretrained with this many.

# The U-Net's encoder is a MobileNet. The widths are those at strides 2, 4, 8 and 16.
ENCODER_ARCHITECTURE = "mobilenetv3_large_100"
ENCODER_WIDTHS = (16, 24, 40, 112)
DECODER_WIDTHS = (16, 32, 48, 96)

# The features of both are joined in a square grid of cells, from which the outputs are pooled.
CELLS_ACROSS = 32
CELL_WIDTH = 192

# The channels of `View.pixels`, which the networks take.
RED = 0
GREEN = 1
BLUE = 2
FIELD = 3
COLOURS = slice(RED, FIELD)

# The channels of the maps, which the grading network draws.
RIDGE_MAP = MAPS.index("ridge")
VESSEL_MAP = MAPS.index("vessels")
DISC_MAP = MAPS.index("disc")
FOVEA_MAP = MAPS.index("fovea")
MAP_STRIDE = 2  # A map has one value for each square of this many pixels of a view.
