"""Entry points for training frameworks and notebooks."""
