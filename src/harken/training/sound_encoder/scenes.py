"""Random scenes, mixed on the training device without host synchronisation.

A scene has four sources: a main sound, a second sound, a short event, and speech or music. All
randomness comes from torch's global generator, which the training loop seeds at every step.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from harken.analysis.sound.encoder_network import HOP_LENGTH
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.media import RATE
from harken.training.sound_encoder.corpus import Corpus, compute_step_levels

FRAME_RATE = RATE // HOP_LENGTH
FFT_BLOCK_LENGTH = 12288  # 3 * 2 ** 12: small multiples of it transform quickly.
SOURCE_COUNT = 4
MAIN, SECOND, EVENT, OVERLAY = range(SOURCE_COUNT)
# Heuristics, as are all ranges in `SceneMixer`. These have one value for each source.
PRESENCE_PROBABILITIES = (1.0, 0.35, 0.3, 0.4)
MIN_GAINS_DB = (0.0, -22.0, -12.0, -16.0)
MAX_GAINS_DB = (0.0, 2.0, 8.0, 8.0)
EXCERPT_PROBABILITIES = (0.07, 0.05, 1.0, 0.15)
DISTORTION_PROBABILITIES = (0.35, 0.35, 0.2, 0.12)
# Speed changes in octaves. A distorted source gives the teachers new sounds, but loses its labels.
MAX_UNDISTORTED_OCTAVES, MAX_DISTORTED_OCTAVES = 0.17, 0.9
MIN_BEAT_FRAMES = 14


class SamplingWeights(NamedTuple):
    """Each clip's weight as a main or second sound, as an event, and as an overlay."""

    sounds: Tensor
    events: Tensor
    overlays: Tensor


class Scenes(NamedTuple):
    """A batch of mixed audio, and the sources that each scene contains."""

    samples: Tensor
    """[B, samples]"""
    clip_indices: Tensor
    """[B, sources]"""
    is_distorted: Tensor
    """[B, sources]"""
    coverage: Tensor
    """[B, sources]: the duration played, as a multiple of the clip's duration."""
    clip_levels: Tensor
    """[B, sources, steps]: dB relative to the clip's loudest step."""
    relative_levels: Tensor
    """[B, sources, steps]: dB relative to the whole scene in that step."""
    foreground_levels: Tensor
    """[B, steps]: dB of all sources together, without noise."""


class SceneMixer:
    """Draws, resamples and mixes clips of `corpus`, then simulates a recording channel."""

    def __init__(
        self, corpus: Corpus, weights: SamplingWeights, sample_count: int = WINDOW_SAMPLES
    ) -> None:
        self.sample_count, self.frame_count = sample_count, sample_count // HOP_LENGTH
        # Long enough for a scene and one second of reverberation.
        self.fft_length = math.ceil((sample_count + RATE) / FFT_BLOCK_LENGTH) * FFT_BLOCK_LENGTH
        self.corpus, self.weights, self.device = corpus, weights, corpus.samples.device
        self.presence, self.min_gains, self.max_gains, self.excerpting, self.distortion = (
            torch.tensor(values, device=self.device)[:, None]
            for values in (
                PRESENCE_PROBABILITIES,
                MIN_GAINS_DB,
                MAX_GAINS_DB,
                EXCERPT_PROBABILITIES,
                DISTORTION_PROBABILITIES,
            )
        )
        self.frames = torch.arange(self.frame_count, device=self.device)
        self.frame_offsets = torch.arange(HOP_LENGTH, device=self.device).float()
        self.frequencies = torch.fft.rfftfreq(self.fft_length, 1 / RATE, device=self.device) + 1
        self.equalizer_positions = (255 * (self.frequencies / (RATE / 2 + 1)).sqrt()).long()

    def _draw_uniform(self, shape: tuple[int, ...], low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def _draw_mask(self, shape: tuple[int, ...], probability: float | Tensor) -> Tensor:
        return self._draw_uniform(shape) < probability

    def _draw_curves(self, shape: tuple[int, ...], point_count: int, length: int) -> Tensor:
        """Piecewise linear curves through standard normal points; `shape` ends in 1."""
        points = torch.randn(math.prod(shape), 1, point_count, device=self.device)
        curves = functional.interpolate(points, length, mode="linear", align_corners=True)
        return curves.view(*shape[:-1], length)

    def _draw_clips(self, count: int) -> Tensor:
        sounds, events, overlays = self.weights
        draws = [weights.multinomial(count, True) for weights in (sounds, sounds, events, overlays)]
        return torch.stack(draws, 1)[..., None]

    def _draw_speeds(self, is_distorted: Tensor) -> Tensor:
        shape = is_distorted.shape
        undistorted_range = MAX_UNDISTORTED_OCTAVES * self._draw_mask(shape, 0.7)
        octave_range = torch.where(is_distorted, MAX_DISTORTED_OCTAVES, undistorted_range)
        drift = self._draw_curves(shape, 9, self.frame_count) * self._draw_uniform(shape, 0, 0.4)
        drift = drift.clamp(-1, 1) * self._draw_mask(shape, 0.3)
        return 2 ** (octave_range * (self._draw_uniform(shape, -1, 1) + drift))

    def _draw_loops(self, clips: Tensor, speeds: Tensor) -> Tensor:
        """Return each frame's position in a clip that repeats, with or without a pause."""
        pauses = self._draw_mask(clips.shape, 0.5) * self._draw_uniform(clips.shape) ** 2 * 6 * RATE
        periods = self.corpus.lengths[clips] + pauses.floor() + HOP_LENGTH
        starts = (
            self._draw_uniform(clips.shape) * periods * self._draw_mask(clips.shape, 0.6)
        ).floor()
        return (starts + (speeds.cumsum(2) - speeds) * HOP_LENGTH) % periods - HOP_LENGTH

    def _draw_sequences(self, clips: Tensor, speeds: Tensor, is_distorted: Tensor) -> list[Tensor]:
        """Return clips, positions and speeds for a rhythm of clips with the same labels."""
        shape, corpus = clips.shape, self.corpus
        beat_frames = (MIN_BEAT_FRAMES * 10 ** self._draw_uniform(shape)).long()
        beats, beat_shape = (
            self.frames // beat_frames,
            (*shape[:2], self.frame_count // MIN_BEAT_FRAMES),
        )
        neighbours = clips + self._draw_uniform(beat_shape, -10, 10).long()
        neighbours = neighbours.clamp(corpus.run_starts[clips], corpus.run_ends[clips] - 1)
        semitone_range = self._draw_uniform(shape) * torch.where(is_distorted, 7, 2)
        semitones = (self._draw_uniform(beat_shape, -1, 1) * semitone_range).round()
        speeds = speeds[..., :1] * 2 ** (semitones.gather(2, beats) / 12)
        positions = (self.frames % beat_frames - 1) * speeds * HOP_LENGTH
        return [neighbours.gather(2, beats), positions, speeds]

    def _draw_excerpts(self, clips: Tensor, speeds: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """Return positions and the active frames of 0.3 to 3 s around each clip's loudest step."""
        shape = clips.shape
        durations = 0.3 * FRAME_RATE * 10 ** self._draw_uniform(shape)
        onsets = (self._draw_uniform(shape) * (ends - durations).relu()).floor()
        lead = (0.08 + 0.3 * self._draw_uniform(shape)) * durations * HOP_LENGTH
        starts = (self.corpus.peak_positions[clips] - lead).relu().floor()
        elapsed_frames = speeds.cumsum(2)
        positions = (
            starts + (elapsed_frames - elapsed_frames.gather(2, onsets.long()) - 1) * HOP_LENGTH
        )
        return positions, (self.frames >= onsets) & (self.frames < onsets + durations)

    def _draw_envelopes(self, shape: tuple[int, ...]) -> Tensor:
        curves = 4 * self._draw_curves(shape, 6, self.frame_count) + self._draw_uniform(shape, 0, 7)
        slopes = torch.where(self._draw_mask(shape, 0.5), 1, 30)
        return torch.where(self._draw_mask(shape, 0.3), (curves * slopes).sigmoid(), 1)

    def _resample(self, clips: Tensor, positions: Tensor, speeds: Tensor, gains: Tensor) -> Tensor:
        """Render frames by linear interpolation. Each argument is [B, sources, frames]."""
        corpus = self.corpus
        is_continuous = (positions - (positions + speeds * HOP_LENGTH).roll(1, 2)).abs() < 2
        is_inside = (positions > -4 * HOP_LENGTH) & (positions < corpus.lengths[clips])
        # The gain is zero at each jump in position, which would otherwise click.
        gains = gains * (is_continuous & is_inside & is_inside.roll(1, 2))
        positions = positions * is_inside
        offsets = torch.addcmul((positions % 1)[..., None], speeds[..., None], self.frame_offsets)
        indices = offsets.long().add_((corpus.starts[clips] + positions.floor().long())[..., None])
        left, right = corpus.samples[indices].float(), corpus.samples[1:][indices].float()
        fades = self.frame_offsets / HOP_LENGTH
        envelopes = torch.lerp(gains[..., None], gains.roll(-1, 2)[..., None], fades)
        return left.lerp_(right, offsets.frac_()).mul_(envelopes).flatten(2)

    def _draw_channel_responses(self, count: int) -> Tensor:
        """Return the frequency responses of a room, an equaliser and band limits."""
        shape, frequencies = (count, 1), self.frequencies
        decays = -torch.arange(RATE, device=self.device) / (150 * 16 ** self._draw_uniform(shape))
        echoes = functional.normalize(torch.randn_like(decays) * decays.exp())
        echoes *= self._draw_mask(shape, 0.4) * 10 ** self._draw_uniform(shape, -1, 0.2)
        equalizer = (self._draw_curves(shape, 7, 256) * self._draw_uniform(shape, 0, 0.7)).exp()
        low_pass = (frequencies / self._draw_uniform(shape, 3000, 8000)) ** 24
        high_pass = (self._draw_uniform(shape, 60, 350) / frequencies) ** 3
        gains = equalizer[:, self.equalizer_positions]
        gains /= (
            1 + low_pass * self._draw_mask(shape, 0.15) + high_pass * self._draw_mask(shape, 0.3)
        )
        return (1 + torch.fft.rfft(echoes, self.fft_length)) * gains

    def _draw_noise(self, count: int) -> Tensor:
        """Return noise of unit RMS, between white and brown."""
        slopes = (self.frequencies / 40 + 1) ** -self._draw_uniform((count, 1), 0, 1.2)
        spectra = torch.randn_like(slopes, dtype=torch.complex64) * slopes
        return (
            functional.normalize(torch.fft.irfft(spectra)[:, : self.sample_count])
            * self.sample_count**0.5
        )

    def _record_scenes(self, foreground: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Return `foreground` through a channel with noise and overload, and the noise's dB."""
        count, shape = len(foreground), (len(foreground), 1)
        noise_levels = levels.amax(1, keepdim=True) + self._draw_uniform(shape, -60, -14)
        noise_levels = torch.where(self._draw_mask(shape, 0.6), noise_levels, -120)
        noisy = torch.addcmul(foreground, self._draw_noise(count), 10 ** (noise_levels / 20))
        spectra = torch.fft.rfft(noisy, self.fft_length) * self._draw_channel_responses(count)
        samples = torch.fft.irfft(spectra)[:, : self.sample_count]
        drives = 0.05 + self._draw_mask(shape, 0.15) * self._draw_uniform(shape, 0, 6)
        return (functional.normalize(samples, math.inf) * drives).tanh_(), noise_levels

    def mix_scenes(self, count: int) -> Scenes:
        """Return `count` new scenes."""
        shape, clips = (count, SOURCE_COUNT, 1), self._draw_clips(count)
        # A short file, or the end of a long one, reaches the encoder padded with zeros.
        is_short = self._draw_mask((count, 1, 1), 0.25)
        ends = (
            torch.where(is_short, self._draw_uniform((count, 1, 1), 0.06, 0.9), 1)
            * self.frame_count
        )
        is_distorted = self._draw_mask(shape, self.distortion)
        is_excerpt = self._draw_mask(shape, self.excerpting)
        lengths = self.corpus.lengths[clips]
        is_sequence = self._draw_mask(
            shape, torch.where(lengths < 3 * RATE, 0.4, 0.05 * is_distorted)
        )

        speeds = self._draw_speeds(is_distorted)
        excerpt_positions, excerpt_frames = self._draw_excerpts(clips, speeds, ends)
        positions = torch.where(is_excerpt, excerpt_positions, self._draw_loops(clips, speeds))
        sequences = self._draw_sequences(clips, speeds, is_distorted)
        frame_clips, positions, speeds = (
            torch.where(is_sequence & ~is_excerpt, in_sequence, otherwise)
            for in_sequence, otherwise in zip(sequences, (clips, positions, speeds), strict=True)
        )
        envelopes = torch.where(is_excerpt, excerpt_frames, self._draw_envelopes(shape))
        envelopes *= (self.frames < ends) & self._draw_mask(shape, self.presence)
        sources = self._resample(frame_clips, positions, speeds, envelopes)

        gains_db = self.min_gains.lerp(self.max_gains, self._draw_uniform(shape))
        foreground = ((10 ** (gains_db / 20)).mT @ sources)[:, 0]
        clip_levels, foreground_levels = map(compute_step_levels, (sources, foreground))
        samples, noise_levels = self._record_scenes(foreground, foreground_levels)
        samples *= (self.frames < ends[:, 0]).repeat_interleave(HOP_LENGTH, 1)
        scene_levels = foreground_levels.maximum(noise_levels)
        is_playing = (envelopes > 0.3) & (positions < lengths)
        return Scenes(
            samples,
            clips[..., 0],
            is_distorted[..., 0],
            (is_playing * speeds).sum(2) * HOP_LENGTH / lengths[..., 0].clamp(max=WINDOW_SAMPLES),
            clip_levels,
            clip_levels + gains_db - scene_levels[:, None],
            foreground_levels,
        )
