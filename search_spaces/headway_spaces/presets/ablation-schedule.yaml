# The shape of the momentum schedule: a comparison of schedules with the same mu_max.
name: ablation-schedule
benchmark: curves
optimizer: [nag, cm]
mu_max: [0.99, 0.999]
momentum_schedule: [constant, sutskever, two-stage, nesterov, linear, cosine]
