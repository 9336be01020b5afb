data:
  format: null
  delimiter: null
  encoding: null
  sheet: null
  header: null
  comments: null
  columns: null
  relation: null
  where: null
  train:
    columns:
      head: 0
      relation: 1
      tail: 2
      weight: 3
    path: /example/weighted.tsv
  valid: null
  test: /example/test.tsv
  name: null
  split: null
  names: null
  types: /example/types.csv
  undirected:
  - opposite
  literals: skip
  bad_rows: stop
model:
  name: complex
  dim: 12
  inverse: true
loss:
  name: softmax
regularizer:
  name: n3
  weight: 0.05
negatives:
  count: 512
  shared: true
  kept: 8
  corrupt: uniform
  temperature: 0.0
optimizer:
  name: adagrad
  lr: 0.3
  relation_lr: null
  schedule: linear
  eps: 1.0e-10
training:
  epochs: 4
  epochs_per_round: 1
  epochs_per_tournament: 1
  taper: false
  seed: 0
  batch_size: 512
  blocks: 2
  start_from: /example/vectors.csv
  freeze: true
  validate_every: null
  patience: 5
  min_gain: 0.001
  keep: last
  checkpoint_seconds: null
groups:
- nodes: 1
  threads: 1
  hands: 2
  device: cpu
  power: 1.0
merge:
  weights: frequency
  compensate: true
  warmup_epochs: 4
  warmup_nodes: null
evidence: false
evaluation:
  unseen: skip
cluster:
  address: null
  workers: 1
  worker_names: []
  memory_limit: null
  dashboard: 127.0.0.1:0
  wait_seconds: 30.0
output: /example/typed
