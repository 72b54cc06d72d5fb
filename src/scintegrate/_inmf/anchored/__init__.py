"""The default flavor's embedding and alignment."""
