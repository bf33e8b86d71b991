"""librosa."""

from stoker.adapters.base.caching import PureCall, computations
from stoker.adapters.librosa.profiling import Profiling

_FEATURES = """melspectrogram mfcc chroma_stft chroma_cqt chroma_cens chroma_vqt tonnetz delta rms
zero_crossing_rate spectral_centroid spectral_bandwidth spectral_contrast spectral_rolloff
spectral_flatness poly_features tempogram fourier_tempogram tempo"""
_CORE = "resample to_mono cqt vqt hybrid_cqt pcen yin pyin piptrack power_to_db amplitude_to_db"
_EFFECTS = "hpss harmonic percussive pitch_shift time_stretch split preemphasis"


class Librosa(Profiling):
    pure_calls = (
        PureCall("librosa.load", takes_bytes=True, pieces=("offset",), gives_sound=True),
        *computations("librosa.feature", _FEATURES),
        *computations("librosa", _CORE),
        *computations("librosa", "stft istft", unless=("out",)),
        # scikit-learn imports rich, which draws from `random`.
        *computations("librosa.effects", _EFFECTS, drawing_import="sklearn"),
        *computations("librosa.decompose", "hpss", drawing_import="sklearn"),
        *computations("librosa.onset", "onset_strength onset_detect"),
        *computations("librosa.beat", "beat_track"),
        # Last, as the features above import their module.
        PureCall("librosa.filters.mel", "settings"),
        PureCall("librosa.filters.chroma", "settings"),
    )


ADAPTER = Librosa
