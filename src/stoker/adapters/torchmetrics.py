"""TorchMetrics."""

from stoker.adapters.base import Adapter


class TorchMetrics(Adapter):
    roles = {"metric": ""}
    advice = {"slow-step": "Call the metric's update() in the step, and compute() once an epoch."}


ADAPTER = TorchMetrics
