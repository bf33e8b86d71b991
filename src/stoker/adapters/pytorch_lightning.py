"""Lightning, under its older name."""

from stoker.adapters.lightning import Lightning

ADAPTER = Lightning
