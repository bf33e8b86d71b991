"""torchaudio's pure calls."""

from stoker.adapters.base.caching import PureCall, computations

_TRANSFORMS = """Resample Spectrogram MelScale MelSpectrogram AmplitudeToDB MFCC LFCC ComputeDeltas
SlidingWindowCmn SpectralCentroid Loudness Vad Speed PitchShift TimeStretch MuLawEncoding
Deemphasis"""
TRANSFORMS = _TRANSFORMS.split()
_FUNCTIONAL = """resample spectrogram amplitude_to_DB compute_deltas sliding_window_cmn loudness vad
spectral_centroid detect_pitch_frequency pitch_shift speed mu_law_encoding lfilter filtfilt
deemphasis highpass_biquad lowpass_biquad bandpass_biquad bandreject_biquad equalizer_biquad"""
#: The last is for programs that build a `Resample` for each file. A new name only leaves it out.
_TABLES = (
    "functional.melscale_fbanks",
    "compliance.kaldi.get_mel_banks",
    "transforms._transforms._get_sinc_resample_kernel",
)


CALLS = (
    PureCall("torchaudio.load", takes_bytes=True, pieces=("frame_offset",), gives_sound=True),
    *(PureCall(f"torchaudio.transforms.{name}.forward", "data") for name in TRANSFORMS),
    *computations("torchaudio.functional", _FUNCTIONAL),
    *computations("torchaudio.compliance.kaldi", "fbank mfcc spectrogram", unless=("dither",)),
    *(PureCall(f"torchaudio.{name}", "settings") for name in _TABLES),
)
