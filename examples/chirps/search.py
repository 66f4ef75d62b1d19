"""A resident program: finds the chirp in each signal with a bank of matched filters.

python make_signals.py
tallyho exec signals.csv --out runs/chirps --input signal --resident -- python search.py
"""

import numpy as np
import tallyho
from chirps import RATES, SAMPLES, chirp

# Made once for each worker, as a model's weights would be loaded.
bank = np.fft.rfft([chirp(rate) for rate in RATES]).conj()


def search(item: tallyho.Item) -> dict[str, object]:
    signal = np.load(item["signal"])
    if signal.shape != (SAMPLES,):
        raise ValueError(f"expected {SAMPLES} samples, not an array of shape {signal.shape}")
    with item.timed("filter"):
        response = np.fft.irfft(bank * np.fft.rfft(signal))
    best, start = np.unravel_index(response.argmax(), response.shape)
    np.save(item.out / "response.npy", response[best])
    return {"rate": RATES[best], "start": start, "snr": response[best, start]}


tallyho.serve(search)
