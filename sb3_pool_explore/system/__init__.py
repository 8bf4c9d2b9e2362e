"""What a long run needs of the machine: cores, memory, files that are whole, and time to save when told to stop."""
