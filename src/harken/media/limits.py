"""Input size limits. Each is a heuristic, set above what cameras and recorders produce."""

MAX_HOURS = 24
MAX_SECONDS = MAX_HOURS * 3600
MAX_MEGAPIXELS = 128  # 8K video has 33, and a large phone photograph 108.
MAX_PIXELS = MAX_MEGAPIXELS * 10**6
MAX_SAMPLE_RATE = 768_000
MAX_STREAMED_GB = 64  # For pipes and other streams, which are copied to a temporary file.
