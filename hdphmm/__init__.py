"""Find the hidden regimes of a time series without being told how many there are."""
