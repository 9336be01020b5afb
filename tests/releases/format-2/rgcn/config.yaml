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
  train: /example/train.tsv
  valid: /example/valid.tsv
  test: null
  name: null
  split: null
  names: null
  types: null
  undirected: null
  literals: skip
  bad_rows: stop
model:
  name: rgcn
  dim: 8
  inverse: true
  layers: 1
  blocks: 2
  bases: null
  neighbors: 10
  dropout: 0.2
  batches: null
loss:
  name: softmax
regularizer:
  name: n3
  weight: 0.02
negatives:
  count: 1024
  shared: true
  kept: 0
  corrupt: uniform
  temperature: 0.0
optimizer:
  name: adagrad
  lr: 0.1
  relation_lr: 0.1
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
  start_from: null
  freeze: false
  validate_every: null
  patience: 3
  min_gain: 0.01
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
  warmup_epochs: 2
  warmup_nodes: 1
evidence: true
evaluation:
  unseen: skip
cluster:
  address: null
  workers: 1
  worker_names: []
  memory_limit: null
  dashboard: 127.0.0.1:0
  wait_seconds: 30.0
output: /example/rgcn
