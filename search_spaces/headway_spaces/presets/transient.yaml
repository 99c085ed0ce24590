# The end of the transient phase: the correlation between gradients 1, 10 and 100 updates apart.
name: transient
benchmark: curves
optimizer: [sgd, nag]
mu_max: [0.9, 0.99]
epsilon: [0.01, 0.001]
diagnostics: {gradient_lags: [1, 10, 100]}
