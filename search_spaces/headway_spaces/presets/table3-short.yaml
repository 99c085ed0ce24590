# Table 3 at full size, for a thirtieth of its updates, with search: race.
name: table3-short
benchmark: curves
optimizer: nag
mu_max: 0.999
init_scale: [0.25, 0.5, 1, 2, 4]
updates: 25000
momentum_schedule: {name: sutskever, period: 8}
search: race
diagnostics: {before_finish: true}
