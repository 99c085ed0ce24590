# Deng et al.: heavy ball on logistic regression, by excess risk.
name: deng-logreg
benchmark: mnist-logreg
metric: excess_risk
mu_max: [0.3, 0.5, 0.7, 0.9, 0.99, 0.999]
optimizer: [sgd, shb, {name: shb-dw, mu_max: 0.999}, {name: adam, mu_max: 0.9}]
eval_every: 234
eval_cases: 60000
eval_at: [10, 20, 50, 100]
