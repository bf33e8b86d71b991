"""SciPy."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.caching import PureCall, computations

_SIGNAL = """resample resample_poly decimate spectrogram stft welch hilbert filtfilt sosfiltfilt
lfilter sosfilt savgol_filter medfilt"""
_NDIMAGE = "zoom gaussian_filter median_filter binary_fill_holes label"


class SciPy(Adapter):
    pure_calls = (
        PureCall("scipy.io.loadmat", unless=("mdict",)),
        PureCall("scipy.io.wavfile.read", takes_bytes=True, unless=("mmap",)),
        *computations("scipy.signal", _SIGNAL),
        *computations("scipy.ndimage", _NDIMAGE, unless=("output",)),
        *computations("scipy.ndimage", "distance_transform_edt", unless=("distances", "indices")),
        *(PureCall(f"scipy.signal.{name}", "settings") for name in ("butter", "firwin")),
    )


ADAPTER = SciPy
