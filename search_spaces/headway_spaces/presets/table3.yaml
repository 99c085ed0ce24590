# Sutskever et al., Table 3: the scale of the sparse initialization, on Curves.
name: table3
benchmark: curves
optimizer: nag
mu_max: 0.999
init_scale: [0.25, 0.5, 1, 2, 4]
