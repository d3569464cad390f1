"""What every transport shares: batching, admission and the failure policy."""
