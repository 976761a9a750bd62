"""Time units of audio analysis: 0.24 s steps, and the classifier's windows of steps."""

from harken.media import RATE

FRAMES_PER_STEP = 12  # Whisper's encoder emits 50 frames per second.
STEP_SAMPLES = FRAMES_PER_STEP * RATE // 50
STEP_SECONDS = STEP_SAMPLES / RATE
WINDOW_STEPS = 42  # 10.08 s; padding to Whisper's usual 30 s would only add latency.
WINDOW_SAMPLES = WINDOW_STEPS * STEP_SAMPLES
OVERLAP_STEPS = 3  # Keeps a short sound within a single window.
HOP_STEPS = WINDOW_STEPS - OVERLAP_STEPS
STEPS_PER_FEATURE = 4  # `harken extract` writes a feature vector every 0.96 s, like VGGish.
FEATURE_SECONDS = STEPS_PER_FEATURE * STEP_SAMPLES / RATE
WHISPER_WINDOW_SAMPLES = 30 * RATE  # The longest input that Whisper supports.
