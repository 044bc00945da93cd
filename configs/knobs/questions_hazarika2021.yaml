# Hazarika et al., §6.1: all three knobs for questions. With `sample: 10`, their best (Table 9).
code: {phrases: training_questions, sample: 1000, encoder: pretrained, bias: 5, steps: 6}
mix: {model: pretrained, weight: 0.5}
