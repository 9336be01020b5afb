data:
  train: {path: weighted.tsv, columns: {head: 0, relation: 1, tail: 2, weight: 3}}
  test: test.tsv
  types: types.csv
  undirected: [opposite]
model: {name: complex, dim: 12, inverse: true}
optimizer: {name: adagrad, lr: 0.3}
regularizer: {weight: 0.05}
training: {start_from: vectors.csv, freeze: true, epochs: 4, blocks: 2}
groups:
  - {nodes: 1, threads: 1}
cluster: {workers: 1, dashboard: "127.0.0.1:0"}
output: typed
