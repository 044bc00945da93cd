# T5-small as Kew & Sennrich fine-tune it (Appendix A.2).
model:
  class_path: seqknobs.lightning_modules.FineTuner
  init_args:
    pretrained: google-t5/t5-small
    layout: {name: kew2023}
    learning_rate: 6.25e-5
data:
  class_path: seqknobs.datamodules.dialogue.DialogueData
  init_args:
    batch_size: 20
trainer:
  max_epochs: 10
  precision: auto
probe:
  class_path: seqknobs.callbacks.CtxAugProbe
