"""What the features of a modality are, and which of them are linked to those of another."""
