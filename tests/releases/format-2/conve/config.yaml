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
  name: conve
  dim: 8
  inverse: true
  channels: 2
  input_dropout: 0.2
  feature_dropout: 0.0
  hidden_dropout: 0.2
loss:
  name: softmax
regularizer:
  name: none
negatives:
  count: 1024
  shared: true
  kept: 0
  corrupt: uniform
  temperature: 0.0
optimizer:
  name: adagrad
  lr: 0.05
  relation_lr: 0.01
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
output: /example/conve
