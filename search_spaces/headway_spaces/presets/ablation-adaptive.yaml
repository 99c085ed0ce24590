# Adaptive methods: Adam, AdamW, RMSprop and Adagrad compared with tuned NAG.
name: ablation-adaptive
benchmark: curves
optimizer:
  - {name: nag, mu_max: [0.9, 0.99, 0.995, 0.999]}
  - {name: adam, epsilon: [3e-3, 1e-3, 3e-4, 1e-4, 3e-5], mu_max: [0.9, 0.99]}
  - {name: adamw, epsilon: [3e-3, 1e-3, 3e-4, 1e-4, 3e-5]}
  - {name: rmsprop, epsilon: [3e-3, 1e-3, 3e-4, 1e-4, 3e-5], mu_max: [0, 0.9]}
  - {name: adagrad, epsilon: [0.3, 0.1, 0.03, 0.01]}
