# Kew & Sennrich's pre-training (Appendix A.1). Give the corpus as --data.root, and choose --data.objective.
model:
  class_path: seqknobs.lightning_modules.Denoiser
data:
  class_path: seqknobs.datamodules.text.TextData
  init_args:
    objective: mlm_ps
    batch_size: 16
trainer:
  precision: auto
  max_steps: 250000
  val_check_interval: 2500
  check_val_every_n_epoch: null
  log_every_n_steps: 50
