"""What users do with the draws. Start at `result.Posterior`, whose methods lead to the rest.

carrying out a fit   plan, resuming
common labels        alignment, phases, excerpts, labelled
new data             new_data, decoding, filtering, online, relay (on a cluster)
simulating           budget, walks, replicates, impute, covariates, forecasting (which makes a `forecast`)
convergence          convergence (the evidence), diagnosis (the verdict)
predictive checks    check_statistics, checking (which makes the `Check` of `checks`)
tables and text      tables, display
figures              plots_series, plots_states, predictive_plots, plots_style
ArviZ                export
threads              threads
saved fits           loading, storage (the disk), file_format (the dataset), packing (the objects in it)
"""
