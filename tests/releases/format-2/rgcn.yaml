data: {train: train.tsv, valid: valid.tsv}
model: {name: rgcn, dim: 8, blocks: 2}
training: {epochs: 4, blocks: 2}
groups:
  - {nodes: 1, threads: 1}
cluster: {workers: 1, dashboard: "127.0.0.1:0"}
evidence: true
output: rgcn
