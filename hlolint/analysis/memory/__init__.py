"""What a compiled program holds in the memory of each device."""
