"""The gRPC server and its callers."""
