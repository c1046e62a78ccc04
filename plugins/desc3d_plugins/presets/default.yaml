# Cylindrical cells about the normal, convolutions around them, and a solver that works as hard as the pair needs.
stages:
  - axis
  - cylinder
  - circular
  - maxmean
  - embedding: {widths: [384], size: 96}
losses: {contrastive: {temperature: 0.055, precision: 1.5}}
radius: auto
precision: bfloat16
solver: {cascade: {axes: true}}
refiner: point-to-plane
verifier: learned
train:
  steps: 54000
  restart: 24000
  batch: 512
  draws: 2048
  crop: 0.2
  scale_jitter: 0.06
  optimiser: muon
  learning_rate: 0.0015
  weight_decay: 0.05
  solver_pairs: 0.09
  verifier_data: [worlds, sites, simulated, worlds, parts]
  instance_data: clutter
  validate_every: 2000
  fine_tuning: {steps: 600, learning_rate: 0.0001, validate_every: 100}
