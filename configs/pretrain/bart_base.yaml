# Continues pre-training BART-base with its own objective, on the corpus given as --data.root.
model:
  class_path: seqknobs.lightning_modules.Denoiser
  init_args:
    pretrained: facebook/bart-base
    learning_rate: 5.0e-5
    warmup_steps: 500
data:
  class_path: seqknobs.datamodules.text.TextData
  init_args:
    objective: mlm_ps
trainer:
  max_steps: 10000
  val_check_interval: 1000
  check_val_every_n_epoch: null
  precision: auto
