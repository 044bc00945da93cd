# Kew & Sennrich's CtxAug for questions.
code: {phrases: training_questions, sample: 10, bias: 5}
