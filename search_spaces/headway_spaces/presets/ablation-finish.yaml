# The timing of the final drop in momentum: a comparison of finish lengths.
name: ablation-finish
benchmark: curves
optimizer: nag
mu_max: [0.99, 0.999]
finish: [0, 100, 1000, 10000, 100000, 375000]
