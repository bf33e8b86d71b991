"""torchvision, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving

#: The transforms that have a translator. Importing the translators would load torch.
FUSED = """AutoAugment CenterCrop ColorJitter ConvertImageDtype GaussianBlur Grayscale
Normalize PILToTensor Pad RandAugment RandomAdjustSharpness RandomAffine RandomAutocontrast
RandomCrop RandomEqualize RandomErasing RandomGrayscale RandomHorizontalFlip RandomInvert
RandomPhotometricDistort RandomPosterize RandomResizedCrop RandomRotation RandomSolarize
RandomVerticalFlip Resize ToDtype ToImage ToPILImage ToPureTensor ToTensor TrivialAugmentWide"""


class Profiling(Adapter):
    roles = {"decode": "io/", "transform": "transforms/"}
    native_decoders = ("decode_jpeg", "decode_png", "decode_image")
    savings = (
        Saving(rf"^torchvision/transforms/.*:({'|'.join(FUSED.split())})\.", "fuses", 0.14),
        Saving(r"^torchvision/transforms/functional\.py:to_tensor\b", "fuses", 0.14),
        Saving(r"^torchvision/transforms/.*:GaussianBlur\.", "fuses", 0.05),
        Saving(r"^torchvision/.*:(RandomIoUCrop|SanitizeBoundingBoxes)\.", "fuses", 0.3),
    )
    whole_datasets = ("DatasetFolder.__getitem__", "CIFAR10.__getitem__", "MNIST.__getitem__")
