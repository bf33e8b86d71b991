"""Results to terminal, HTML, JSON and trace files."""
