"""Scans image files: damage, oddities, copies and labels."""
