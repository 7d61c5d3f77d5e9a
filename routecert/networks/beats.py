"""From ECG records to their typical beat and their rhythm, for a whole batch on its device.

Every record gives a result, whatever it holds, and no record's result depends on another's.
"""

import torch
from torch import Tensor
from torch.nn import functional

BEAT_SAMPLES = 80  # at 100 Hz, from 0.3 s before the QRS complex
N_VIEWS, N_RHYTHM = 3, 8
_RATE, _BEFORE = 200, 60  # beats are aligned at this rate, and begin so many of its samples early
_BEATS = 12
_REFRACTORY = 0.22  # seconds, which allows 270 beats a minute
_CORE, _SLACK = 16, 6  # samples each way: the part of a beat that is aligned, and how far it may move
_MARGIN = 1.0  # seconds of mirrored signal at each end


def typical_beats(leads: Tensor, timing: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """From records (n, leads, time) in mV, whose beats are found in `timing` (n, some leads, time) alone.

    Returns:
        (n, N_VIEWS, leads, BEAT_SAMPLES): the median beat, and the means of the even and of the odd beats.
        (n, N_RHYTHM): the rate and its irregularity, which a typical beat hides.
    """
    with torch.autocast(leads.device.type, enabled=False):
        sharp = _filtered(timing.float(), rate, 8, 25)
        is_peak = _peaks(sharp[..., ::2])
        starts = _aligned(sharp, 2 * _some_peaks(is_peak))
        offsets = 2 * torch.arange(BEAT_SAMPLES, device=leads.device) - _BEFORE
        beats = _windows(_filtered(leads.float(), rate, 0.5, None), starts, offsets)
        median = _median(beats)
        views = torch.stack([median, beats[:, :, ::2].mean(dim=2), beats[:, :, 1::2].mean(dim=2)], dim=1)
        # Ectopic beats, fibrillation waves and noise all make the beats unlike each other.
        unlike = (beats - median[:, :, None]).abs().mean(dim=(1, 3))
        scatter = torch.stack([unlike.median(dim=1).values, unlike.amax(dim=1)], dim=1)
        return views, torch.cat([_rhythm(is_peak), (scatter + 0.005).log() + 3.5], dim=1)


def _filtered(records: Tensor, rate: float, lowest: float, highest: float | None) -> Tensor:
    """Resampled to `_RATE`, through a second-order Butterworth band that is run both ways."""
    length = records.shape[2]
    margin = min(round(_MARGIN * rate), length - 1)
    spectrum = torch.fft.rfft(functional.pad(records, (margin, margin), "reflect"))
    padded = length + 2 * margin
    hertz = torch.fft.rfftfreq(padded, 1 / rate, device=records.device)
    gain = 1 - 1 / (1 + (hertz / lowest) ** 4)
    gain = gain * (hertz <= 50) if highest is None else gain / (1 + (hertz / highest) ** 4)
    factor = _RATE / rate
    resampled: Tensor = torch.fft.irfft(spectrum * (gain * factor), max(round(padded * factor), 2))
    first = round(margin * factor)
    return resampled[..., first : first + max(round(length * factor), 1)]


def _peaks(sharp: Tensor) -> Tensor:
    """(n, time at 100 Hz) where the QRS complexes are."""
    energy = sharp.square().sum(dim=1, keepdim=True).sqrt()
    for _ in range(2):
        sums = functional.pad(energy, (3, 2)).double().cumsum(dim=2)
        energy = (sums[..., 5:] - sums[..., :-5]).float() / 5
    # The usual highest point of two seconds, so that neither one artefact nor a slow heart sets the level.
    level = functional.max_pool1d(energy, 200, ceil_mode=True).median(dim=2, keepdim=True).values
    reach = round(100 * _REFRACTORY)
    highest = functional.max_pool1d(functional.pad(energy, (reach, reach)), 2 * reach + 1, 1)
    return ((energy == highest) & (energy > 0.4 * level + 1e-4))[:, 0]


def _some_peaks(is_peak: Tensor) -> Tensor:
    """(n, _BEATS) the first peaks with a whole beat around them, again and again if they are fewer."""
    length = is_peak.shape[1]
    time = torch.arange(length, device=is_peak.device)
    usable = is_peak & (time >= _BEFORE // 2) & (time < length + _BEFORE // 2 - BEAT_SAMPLES)
    ranks, count = usable.cumsum(dim=1), usable.sum(dim=1, keepdim=True)
    wanted = torch.arange(_BEATS, device=is_peak.device) % count.clamp_min(1) + 1
    return torch.where(count > 0, torch.searchsorted(ranks, wanted), length // 2)


def _aligned(sharp: Tensor, peaks: Tensor) -> Tensor:
    """Each peak, moved to where its beat best matches the record's median one."""
    around = _windows(sharp, peaks, torch.arange(-_CORE - _SLACK, _CORE + _SLACK, device=peaks.device))
    template = _median(around[..., _SLACK:-_SLACK])
    match = (around.unfold(3, 2 * _CORE, 1) * template[:, :, None, None]).sum(dim=(1, 4))
    return peaks + match.argmax(dim=2) - _SLACK


def _windows(records: Tensor, centres: Tensor, offsets: Tensor) -> Tensor:
    """(n, leads, beats, offsets)"""
    places = (centres[:, :, None] + offsets).clamp(0, records.shape[2] - 1).flatten(1)
    taken = records.gather(2, places[:, None].expand(-1, records.shape[1], -1))
    return taken.view(*records.shape[:2], centres.shape[1], len(offsets))


def _median(beats: Tensor) -> Tensor:
    """Of (n, leads, _BEATS, time): the median of the medians of threes, which needs no slow sorting."""
    first, second, third = beats.chunk(3, dim=2)
    middles = torch.maximum(torch.minimum(first, second), torch.minimum(torch.maximum(first, second), third))
    return (middles.sum(dim=2) - middles.amax(dim=2) - middles.amin(dim=2)) / (middles.shape[2] - 2)


def _rhythm(is_peak: Tensor) -> Tensor:
    """Logarithms of the usual interval, and of how the intervals and their changes vary about it."""
    length, most = is_peak.shape[1], int(is_peak.shape[1] / (100 * _REFRACTORY)) + 3
    wanted = torch.arange(1, most + 1, device=is_peak.device).expand(len(is_peak), -1).contiguous()
    times = torch.searchsorted(is_peak.cumsum(dim=1), wanted)
    intervals = torch.where(times < length, times / 100, torch.nan).diff(dim=1)
    usual = intervals.nanmedian(dim=1, keepdim=True).values
    deviation, change = (intervals / usual - 1).abs(), (intervals.diff(dim=1) / usual).abs()
    # A median ignores the odd ectopic beat, and so tells fibrillation from it.
    spreads = [own.nanmedian(dim=1).values for own in (deviation, change)]
    spreads += [deviation.nanmean(dim=1), change.nanmean(dim=1), deviation.nan_to_num().amax(dim=1)]
    irregularity = (torch.stack(spreads, dim=1).nan_to_num() + 0.01).log() + 3
    return torch.cat([3 * (usual.nan_to_num(4.0) / 0.85).log(), irregularity], dim=1)
