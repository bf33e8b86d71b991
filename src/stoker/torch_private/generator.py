"""The layout of `torch.Generator.get_state()`, which saved checkpoints keep from changing."""

#: Offsets of: draws left until the next twist (int32), the next word's number (uint64), and the
#: 624 words (uint64 each).
LEFT_AT, NEXT_AT, WORDS_AT = 8, 16, 24
