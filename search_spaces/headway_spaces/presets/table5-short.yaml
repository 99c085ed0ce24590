# Three entries of Table 5's addition row, at full size and length, with one seed.
name: table5-short
benchmark: addition
mu_max: 0.995
seeds: 1
