"""What a submitted job does on its nodes."""
