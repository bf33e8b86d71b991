"""Mel features by librosa and by torchaudio, and Whisper's from datasets.Audio."""

import random
from pathlib import Path

import librosa
import numpy as np
import soundfile as sf
import torch
from torch.utils.data import Dataset


def build(root, n=192):
    Path(root).mkdir(parents=True, exist_ok=True)
    r, t = np.random.default_rng(0), np.arange(44100 * 10) / 44100
    for i in range(n):
        y = 0.3 * np.sin(
            2 * np.pi * r.uniform(100, 900) * t * (1 + t / 20)
        ) + 0.02 * r.standard_normal(len(t))
        sf.write(f"{root}/{i}.flac", y, 44100)
    from transformers import WhisperFeatureExtractor

    WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny").save_pretrained(
        f"{root}/whisper"
    )


class Librosa(Dataset):
    def __init__(self, root):
        self.paths = sorted(map(str, Path(root).glob("*.flac")))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        y, sr = librosa.load(self.paths[i], sr=16000)
        start = random.randrange(len(y) - 5 * sr)
        mel = librosa.feature.melspectrogram(
            y=y[start : start + 5 * sr], sr=sr, n_fft=1024, hop_length=256, n_mels=128
        )
        return torch.from_numpy(librosa.power_to_db(mel, ref=np.max))[None], i % 10


class Torchaudio(Librosa):
    def __init__(self, root):
        super().__init__(root)
        import torchaudio

        self.resample = torchaudio.transforms.Resample(44100, 16000)
        self.mel = torch.nn.Sequential(
            torchaudio.transforms.MelSpectrogram(16000, n_fft=1024, hop_length=256, n_mels=64),
            torchaudio.transforms.AmplitudeToDB(),
        )

    def __getitem__(self, i):
        import torchaudio

        y, _sr = torchaudio.load(self.paths[i])
        return self.mel(self.resample(y)), i % 10


def make(root):
    return Librosa(root), {"batch_size": 16, "shuffle": True}


def make_torchaudio(root):
    return Torchaudio(root), {"batch_size": 16, "shuffle": True}


def make_whisper(root):
    import datasets
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor.from_pretrained(f"{root}/whisper")
    ds = datasets.Dataset.from_dict({"audio": Librosa(root).paths[:96]}).cast_column(
        "audio", datasets.Audio(sampling_rate=16000)
    )

    def prepare(batch):
        return {
            "input_features": extract(
                [a["array"] for a in batch["audio"]], sampling_rate=16000, return_tensors="pt"
            ).input_features
        }

    return ds.with_transform(prepare), {"batch_size": 8, "shuffle": True}
