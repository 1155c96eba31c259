"""What users do with the draws: labels, prediction, checks, diagnostics, plots and storage."""
