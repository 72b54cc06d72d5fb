"""Array routines that several features share."""
