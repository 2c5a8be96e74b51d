"""What a run starts from: its settings, its data, and any earlier state."""
