"""The largest object that is received or decoded."""

MAX_OBJECT_BYTES = 256 * 2**20
MAX_FRAME_PIXELS = 50_000_000
MAX_FRAMES = 2_000
