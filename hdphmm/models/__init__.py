"""What is assumed: the transition prior, its hyperpriors, the emissions, and simulation from them."""
