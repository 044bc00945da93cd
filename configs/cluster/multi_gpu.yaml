# Give this after a model's config. It uses every GPU of each node, in a job that can be stopped and started again.
# --data.batch_size is for each GPU, so divide it by their number to keep a paper's batch.
ckpt_path: last
trainer:
  accelerator: cuda
  devices: auto
  strategy: ddp
  precision: auto
checkpoints:
  every_n_steps: 1000
