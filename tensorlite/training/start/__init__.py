"""What a run starts from: its settings, its material, and any earlier state."""
