"""What every trainer shares: options, data, checkpoints, the run loop, seeding and devices."""
