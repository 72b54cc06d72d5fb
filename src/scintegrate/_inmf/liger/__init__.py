"""LIGER's two alignments."""
