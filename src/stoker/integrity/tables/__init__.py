"""Tables and data files, read whole: text, numbers and labels."""
