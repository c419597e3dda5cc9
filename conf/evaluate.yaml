defaults:
  - common
  - _self_
  - fusion: null # Only here for data=scores to override. A saved model has its own.
  - data: null # With none, the data that the run was trained on.

model: null
seed: null
encoders: null
plugins: []

hydra:
  help:
    header: |
      Evaluate saved models, or scores as they are, and write a folder of results.

        python evaluate.py model=RUN data.eval=B output=OUT  fuse new scores
        python evaluate.py model=RUN data.root=DIR           enrol and test new people
        python evaluate.py data.root=DIR data.pairs=FILE     score embeddings in pairs
        python evaluate.py model=[RUN1,RUN2]                 compare runs
        python evaluate.py data.eval=B                       measure scores as they are
