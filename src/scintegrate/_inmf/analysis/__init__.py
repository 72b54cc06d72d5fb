"""What is learned from fits: markers, a consensus, and the number of factors."""
