"""The stages as Ray Serve deployments, and how a process reaches Ray."""
