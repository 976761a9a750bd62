"""A Hugging Face audio classification model as a `SoundClassifier`."""

from typing import override

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification

from harken.analysis.sound.classifier import SoundClassifier, WindowOutputs
from harken.analysis.time_steps import STEP_SAMPLES, WINDOW_STEPS
from harken.errors import ModelError
from harken.media import RATE
from harken.runtime.devices import select_device
from harken.runtime.hub import fetch_model

_SEGMENT_STEPS = 6
# Models of AudioSet's 527 classes are multi-label, although their configs seldom say so.
_AUDIOSET_LABEL_COUNT_THRESHOLD = 500


class HubSoundClassifier(SoundClassifier):
    """Gets step scores by classifying short segments, since the model scores entire clips only."""

    def __init__(self, name: str, device: str) -> None:
        torch_device, directory = select_device(device), fetch_model(name)
        try:
            self.extractor = AutoFeatureExtractor.from_pretrained(
                directory, trust_remote_code=False
            )
            self.model, loading_info = AutoModelForAudioClassification.from_pretrained(
                directory, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        except (OSError, ValueError, ImportError) as error:
            reason = str(error).strip().splitlines()[0]
            raise ModelError(
                f"{name} is not from `harken train ear`, nor an audio classifier: {reason}"
            ) from error
        if loading_info["missing_keys"]:
            raise ModelError(f"{name} has no trained classifier. Use an audio-classification one.")
        config = self.model.to(torch_device, torch.float32).eval().config
        names = (config.id2label[index] for index in range(config.num_labels))
        super().__init__([name.lower().replace("_", " ") for name in names])
        self.is_multi_label = config.problem_type == "multi_label_classification" or (
            config.problem_type is None and len(self.labels) > _AUDIOSET_LABEL_COUNT_THRESHOLD
        )

    @override
    def score_windows(self, windows: np.ndarray) -> WindowOutputs:
        segment_scores = self._classify_clips(windows.reshape(-1, _SEGMENT_STEPS * STEP_SAMPLES))
        step_scores = segment_scores.repeat(_SEGMENT_STEPS, axis=0)
        step_scores = step_scores.reshape(len(windows), WINDOW_STEPS, -1)
        return WindowOutputs(step_scores, self._classify_clips(windows), step_scores)

    @torch.no_grad()
    def _classify_clips(self, clips: np.ndarray) -> np.ndarray:
        rate = self.extractor.sampling_rate
        if rate != RATE:
            clips = np.fft.irfft(np.fft.rfft(clips), clips.shape[1] * rate // RATE) * rate / RATE
        inputs = self.extractor(list(clips), sampling_rate=rate, return_tensors="pt")
        logits = self.model(**inputs.to(self.model.device)).logits
        return (logits.sigmoid() if self.is_multi_label else logits.softmax(-1)).cpu().numpy()
