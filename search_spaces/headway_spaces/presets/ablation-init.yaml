# Initialization: sparse, Glorot and the torch default.
name: ablation-init
benchmark: curves
optimizer: [sgd, nag]
mu_max: 0.99
init: [sparse, glorot, torch]
init_scale: [1, 4]
