stages:
  - normal: {reach: 0.5}
  - spin
  - mlp: {widths: [96, 64]}
  - embedding: {size: 32}
losses: {circle: {}}
radius: auto
train: {steps: 1000, batch: 128}
