"""AnnData and MuData to arrays and back. Every key name and stored format is defined here."""
