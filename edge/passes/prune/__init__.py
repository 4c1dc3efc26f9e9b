"""Channel pruning, in three separate parts: score the units, choose which go, and cut them out."""
