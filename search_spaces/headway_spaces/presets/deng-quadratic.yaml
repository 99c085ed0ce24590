# The setting of Deng et al.'s theory: the stationary error on a noisy quadratic grows as momentum approaches 1.
name: deng-quadratic
benchmark: {name: quadratic, eigenvalues: [0.01, 0.03, 0.1, 0.3, 1], noise: 0.1}
optimizer:
  - sgd
  - {name: shb, mu_max: [0.5, 0.9, 0.99, 0.999]}
  - {name: shb-dw, floor: 0.1}
epsilon: 0.01
select: {mean_of_last: 10}
updates: 100000
seeds: 50
