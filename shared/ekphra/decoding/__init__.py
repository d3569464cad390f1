"""From the decoder's probabilities to ranked captions."""
