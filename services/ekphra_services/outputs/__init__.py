"""Where the results of `ekphra caption` go."""
