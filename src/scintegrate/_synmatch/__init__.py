"""The mathematics of matching cells across modalities: arrays in, frozen dataclasses out."""
