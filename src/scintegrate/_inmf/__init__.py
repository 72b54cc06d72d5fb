"""The mathematics of integrative NMF: arrays in, frozen dataclasses out."""
