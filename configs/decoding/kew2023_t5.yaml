# Kew & Sennrich's beam sampling for T5.
top_p: 0.9
temperature: 0.7
max_new_tokens: 40
num_beams: 4
early_stopping: true
compound_temperature: true
