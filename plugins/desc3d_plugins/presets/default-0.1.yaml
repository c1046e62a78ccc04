# The descriptor that `default` had in release 0.1.0, and from which it is fine-tuned.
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
  crop: 0.1
  optimiser: muon
  learning_rate: 0.0015
  weight_decay: 0.05
  solver_pairs: 0.04519
  verifier_data: [worlds, sites, worlds, parts]
  instance_data: clutter
  validate_every: 2000
  fine_tuning: {steps: 600, learning_rate: 0.0001, validate_every: 100}
