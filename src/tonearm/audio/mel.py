"""Mel filters on Slaney's scale, which is linear below 1 kHz and logarithmic above."""

import numpy as np
from numpy.typing import NDArray

KNEE_HZ, KNEE_MEL = 1000, 15
LOG_STEP = np.log(6.4) / 27


def mel_filters(rate: int, fft: int, mels: int) -> NDArray[np.float32]:
    """Triangles of equal area up to half the rate, as [mels, fft // 2 + 1]."""
    points = np.linspace(0, KNEE_MEL + np.log(rate / 2 / KNEE_HZ) / LOG_STEP, mels + 2)
    edges = KNEE_HZ * np.where(
        points < KNEE_MEL, points / KNEE_MEL, np.exp(LOG_STEP * (points - KNEE_MEL))
    )
    low, centre, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    bins = np.fft.rfftfreq(fft, 1 / rate)
    triangles = np.minimum((bins - low) / (centre - low), (high - bins) / (high - centre))
    return np.asarray(triangles.clip(min=0) * 2 / (high - low), np.float32)
