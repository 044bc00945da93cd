# Each knob once, for a model that was fine-tuned from another.
settings:
  plain: {}
  dialog bias: configs/knobs/dialog.yaml
  knowledge bias: configs/knobs/knowledge.yaml
  decoder mixing: configs/knobs/mixing.yaml
  C+A (Kew): configs/knobs/questions_kew2023.yaml
  C+A (Hazarika):
    code: &questions {phrases: training_questions, sample: 10, encoder: pretrained, bias: 5, steps: 6}
  C+A+B (Hazarika):
    code: *questions
    mix: {model: pretrained, weight: 0.5}
control: question_rate
