# Hazarika et al., §5.1.2: average with the pre-trained decoder.
mix: {model: pretrained, weight: 0.5}
