# Kew & Sennrich's comparison for questions, for any model. For their beam sampling,
# add --decoding configs/decoding/kew2023.yaml.
settings:
  plain: {}
  ctxaug: configs/knobs/questions_kew2023.yaml
control: question_rate
