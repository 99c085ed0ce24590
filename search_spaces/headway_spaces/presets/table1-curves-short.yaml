# The first-order Curves row of Table 1 at full size, for a thirtieth of its updates, with search: race.
name: table1-curves-short
benchmark: curves
updates: 25000
momentum_schedule: {name: sutskever, period: 8}
search: race
diagnostics: {before_finish: true}
