# TransE on the links between items in Wikidata's "truthy" dump, from
# https://dumps.wikimedia.org/wikidatawiki/entities/latest-truthy.nt.gz
# The dump is read as it is. Statements with a literal object, most of it, are skipped and counted.
# For another dump or an extract (.nt or .ttl, compressed or not), add data.train=FILE.
# To measure the model, add data.split.test=1000.
data:
  train: latest-truthy.nt.gz
  bad_rows: skip   # one broken line should not end hours of reading; the count is reported
model: {name: transe, dim: 100, norm: 1}
loss: {name: margin, margin: 1.0}
negatives: {count: 1, corrupt: bernoulli}
optimizer: {name: sgd, lr: 0.01}
training: {epochs: 20}
output: ../runs/wikidata
