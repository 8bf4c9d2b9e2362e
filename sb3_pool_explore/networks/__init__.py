"""Q-networks: their fast forward pass, the dueling head, weight transfer and the Pong paper's extractor."""
